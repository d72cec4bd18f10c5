"""Where ViLT's original checkpoint, the hub's and MMF's keep each part."""

from dataclasses import dataclass

from transformers import BertConfig

from mmf_dpt.backbones.checkpoints.bert import read_bert_config
from mmf_dpt.backbones.checkpoints.pretrained import KeyMap, PretrainedCheckpoint, prefixed, require_model_type
from mmf_dpt.errors import UserError

HUB_LAYER_KEYS = {
    **{part: f"attention.attention.{part}" for part in ("query", "key", "value")},
    "out_proj": "attention.output.dense",
    "attention_norm": "layernorm_before",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
    "output_norm": "layernorm_after",
}
HUB_PATCH_KEYS = {"projection": "patch_embeddings.projection", "start": "cls_token", "positions": "position_embeddings"}

ORIGINAL_LAYER_KEYS = {
    **{part: f"attn.qkv.{part}" for part in ("query", "key", "value")},  # Names for the thirds of one matrix.
    "out_proj": "attn.proj",
    "attention_norm": "norm1",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
    "output_norm": "norm2",
}
ORIGINAL_PATCH_KEYS = {"projection": "patch_embed.proj", "start": "cls_token", "positions": "pos_embed"}
ORIGINAL_NORM_EPS = 1e-6


@dataclass(frozen=True)
class ViltLayout:
    """The keys, or their prefixes, of a ViLT's parts in one checkpoint."""

    embeddings: str
    layers: str
    layer_keys: KeyMap
    final_norm: str
    patches: KeyMap
    text_modality: str  # Row 0 of this table is added to the text, and row 1 of the next to the image.
    image_modality: str
    pooler: str
    matcher: str = "itm_score.fc"  # The hub's converter drops it.
    norm_eps: float | None = None  # Of the encoder, where it is not that of the text embeddings.

    def read_config(self, checkpoint: PretrainedCheckpoint) -> BertConfig:
        return read_bert_config(checkpoint, self.embeddings, self.layers, self.layer_keys["fc1"])

    def patch_size(self, checkpoint: PretrainedCheckpoint) -> int:
        return checkpoint.shape(f"{self.patches['projection']}.weight")[-1]


def find_layout(checkpoint: PretrainedCheckpoint) -> ViltLayout:
    """Which of the three layouts `checkpoint` has."""
    require_model_type(checkpoint, "vilt")
    if checkpoint.find(r"(transformer)\.blocks\..*"):
        return _original(checkpoint)
    if checkpoint.find(r"(encoder)\.module\..*"):
        return _mmf(checkpoint)
    prefix = checkpoint.find(r"(vilt\.|)embeddings\.text_embeddings\..*")
    if prefix is not None:
        return _hub(prefix)
    raise UserError(f"{checkpoint} holds no ViLT, in the original's layout, the hub's or MMF's.")


def _original(checkpoint: PretrainedCheckpoint) -> ViltLayout:
    """The authors' layout. Its fused query, key and value are split in the checkpoint."""
    for key, fused in list(checkpoint.tensors.items()):
        module, _, leaf = key.rpartition(".")
        if module.endswith(".qkv"):
            names = (f"{module}.{part}.{leaf}" for part in ("query", "key", "value"))
            checkpoint.tensors.update(zip(names, fused.tensor_split(3), strict=True))
    return ViltLayout(
        embeddings="text_embeddings.",
        layers="transformer.blocks",
        layer_keys=ORIGINAL_LAYER_KEYS,
        final_norm="transformer.norm",
        patches=prefixed("", "transformer.", ORIGINAL_PATCH_KEYS),
        text_modality="token_type_embeddings",
        image_modality="token_type_embeddings",
        pooler="pooler.dense",
        norm_eps=ORIGINAL_NORM_EPS,
    )


def _hub(prefix: str) -> ViltLayout:
    return ViltLayout(
        embeddings=f"{prefix}embeddings.text_embeddings.",
        layers=f"{prefix}encoder.layer",
        layer_keys=HUB_LAYER_KEYS,
        final_norm=f"{prefix}layernorm",
        patches=prefixed("", f"{prefix}embeddings.", HUB_PATCH_KEYS),
        text_modality=f"{prefix}embeddings.token_type_embeddings",
        image_modality=f"{prefix}embeddings.token_type_embeddings",
        pooler=f"{prefix}pooler.dense",
    )


def _mmf(checkpoint: PretrainedCheckpoint) -> ViltLayout:
    head = checkpoint.find(r"(heads_dict\..*)\.cls\.seq_relationship\.weight")
    return ViltLayout(
        embeddings="text_embeddings.text_embeddings.",
        layers="encoder.module.encoder.layer",
        layer_keys=HUB_LAYER_KEYS,
        final_norm="encoder.module.layernorm",
        patches=prefixed("", "image_embeddings.embedding.", HUB_PATCH_KEYS),
        text_modality="text_embeddings.token_type_embeddings",
        image_modality="image_embeddings.token_type_embeddings",
        pooler=f"{head}.pooler.dense",
        matcher=f"{head}.cls.seq_relationship",
    )
