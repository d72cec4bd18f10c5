"""Where a checkpoint of UNITER's, of MMF's or of a plain BERT keeps each part."""

from mmf_dpt.backbones.checkpoints.bert import bert_prefix, read_bert_config
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint, prefixed, require_model_type
from mmf_dpt.errors import UserError

REGION_KEYS = {
    "features": "img_linear",
    "feature_norm": "img_layer_norm",
    "box": "pos_linear",
    "box_norm": "pos_layer_norm",
}


class UniterLayout:
    """The keys, or their prefixes, of a UNITER's parts in one checkpoint."""

    def __init__(self, checkpoint: PretrainedCheckpoint) -> None:
        require_model_type(checkpoint, "bert")
        uniter_prefix = checkpoint.find(r"((?:uniter\.){1,2})encoder\..*")
        if uniter_prefix is None and checkpoint.find(r".*\.(img_embedding)\..*"):
            raise UserError(f"{checkpoint} holds VinVL's or Oscar's weights. Their backbone's type is vinvl.")
        prefix = uniter_prefix or bert_prefix(checkpoint)
        self.checkpoint = checkpoint
        self.has_seen_images = uniter_prefix is not None
        self.layers = f"{prefix}encoder.layer"
        if prefix == "uniter.uniter.":  # MMF's
            self.embeddings = f"{prefix}text_embeddings."
            self.regions = prefixed("", f"{prefix}img_embeddings.", {**REGION_KEYS, "norm": "final_layer_norm"})
            self.pooler = "uniter.heads.itm.pooler.dense"
            self.matcher = "uniter.heads.itm.cls.seq_relationship"
        else:
            self.embeddings = f"{prefix}embeddings."
            self.regions = prefixed("", f"{prefix}img_embeddings.", {**REGION_KEYS, "norm": "LayerNorm"})
            self.pooler = f"{prefix}pooler.dense"
            self.matcher = "itm_output"
        self.config = read_bert_config(checkpoint, self.embeddings, self.layers)
