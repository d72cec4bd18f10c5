"""Where a checkpoint of VinVL's, of Oscar's, of MMF's or of a plain BERT keeps each part."""

from transformers import BertConfig

from mmf_dpt.backbones.checkpoints.bert import bert_prefix, read_bert_config
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint, prefixed, require_model_type
from mmf_dpt.data.images.regions import BOTTOM_UP, VINVL
from mmf_dpt.errors import UserError, join_names


class VinvlLayout:
    """The keys, or their prefixes, of a VinVL's parts in one checkpoint."""

    def __init__(self, checkpoint: PretrainedCheckpoint) -> None:
        require_model_type(checkpoint, "bert")
        if checkpoint.find(r"(uniter)\..*"):
            raise UserError(f"{checkpoint} holds UNITER's weights. Their backbone's type is uniter.")
        prefix = bert_prefix(checkpoint)
        self.checkpoint = checkpoint
        self.embeddings = f"{prefix}embeddings."
        self.layers = f"{prefix}encoder.layer"
        if prefix.startswith("vinvl."):
            self.regions = prefixed("", f"{prefix}img_embedding.", {"projection": "0", "norm": "1"})
            self.pooler = "vinvl.contrast_head.contrast_head.pooler.dense"
            self.matcher = "vinvl.contrast_head.contrast_head.classifier.0"
        else:
            self.regions = prefixed("", prefix, {"projection": "img_embedding", "norm": "LayerNorm"})
            self.pooler = f"{prefix}pooler.dense"
            self.matcher = "cls.seq_relationship"

    def read_config(self) -> BertConfig:
        """BERT's config, with Oscar's `img_feature_dim` and `use_img_layernorm` if the weights have seen images."""
        config = read_bert_config(self.checkpoint, self.embeddings, self.layers)
        tensors = self.checkpoint.tensors
        projection = f"{self.regions['projection']}.weight"
        norm = f"{self.regions['norm']}.weight"
        if self.checkpoint.is_bare and projection in tensors:
            config.update({"img_feature_dim": tensors[projection].shape[1], "use_img_layernorm": norm in tensors})
        in_config = {projection: hasattr(config, "img_feature_dim"), norm: getattr(config, "use_img_layernorm", False)}
        if stray := [key for key, has_place in in_config.items() if key in tensors and not has_place]:
            raise UserError(f"{self.checkpoint} holds {join_names(stray)}, for which its config.json has no place.")
        return config

    def detector(self) -> str:
        """Whose features it was trained on. Oscar read bottom-up's and matched with two classes; VinVL has three."""
        matcher = self.checkpoint.tensors.get(f"{self.matcher}.weight")
        return BOTTOM_UP if matcher is not None and len(matcher) == 2 else VINVL
