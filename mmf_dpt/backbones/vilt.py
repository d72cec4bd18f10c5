"""ViLT: one ViT over `[CLS] text [SEP] [image CLS] patches`. Shape letters as in `batches`, with R patches."""

from dataclasses import dataclass, replace
from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertConfig

from mmf_dpt.backbones.batches import ImageStates, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.bert import (
    bert_key_map,
    load_bert_tokenizer,
)
from mmf_dpt.backbones.checkpoints.heads import load_match_head, load_word_head
from mmf_dpt.backbones.checkpoints.pretrained import (
    PretrainedCheckpoint,
    prefixed,
)
from mmf_dpt.backbones.checkpoints.vilt import find_layout
from mmf_dpt.backbones.interface import PretrainedHeads
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.patches import PatchGrid, PatchProcessor
from mmf_dpt.backbones.processor import Processor
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.backbones.single_stream import SingleStream, Tokens
from mmf_dpt.errors import UserError
from mmf_dpt.modules.bert import Bert
from mmf_dpt.options import require_range
from mmf_dpt.shipped import default_config_path

MATCH_CLASS = 1


@dataclass
class ViltOptions(SingleStreamOptions):
    """configs/backbones/vilt.yaml describes them."""

    shorter_side: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("shorter_side", self.shorter_side, 1)


class PatchEmbeddings(nn.Module):
    """A ViT's embeddings. `positions` are learned on a square grid, after one for `start`, the image's own [CLS]."""

    def __init__(self, hidden_size: int, patch_size: int, grid_side: int) -> None:
        super().__init__()
        self.grid_side = grid_side
        self.projection = nn.Conv2d(3, hidden_size, patch_size)
        self.start = nn.Parameter(torch.zeros(1, 1, hidden_size))
        self.positions = nn.Parameter(torch.zeros(1, 1 + grid_side**2, hidden_size))

    def forward(self, images: RegionBatch) -> Tensor:
        pixels = images.features.float() / 127.5 - 1
        patches = F.linear(pixels, self.projection.weight.flatten(1), self.projection.bias)
        return patches + self._interpolate_positions(images)

    def _interpolate_positions(self, images: RegionBatch) -> Tensor:
        """[B, R, H]: the square grid, stretched bilinearly so that its corners lie on each image's corner patches."""
        patch_size = images.boxes[:, :1, 2:]  # The first patch starts at 0.
        cells = (images.boxes[..., :2] / patch_size).round()
        last_cell = (images.sizes[:, None] / patch_size).round() - 1
        points = cells / last_cell.clamp(min=1) * (self.grid_side - 1)
        distances = (points[..., None] - torch.arange(self.grid_side, device=points.device)).abs()
        across, down = (1 - distances).clamp(min=0).unbind(2)
        weights = (down[..., None] * across[..., None, :]).flatten(2)
        return weights @ self.positions[0, 1:]


@register_backbone("vilt", default_config_path("backbones/vilt"))
class Vilt(SingleStream[ViltOptions]):
    """ViLT (Kim et al., 2021), which reads photos and needs no detector."""

    options_class = ViltOptions
    saw_benchmark_photos = True

    def __init__(
        self,
        options: ViltOptions,
        processor: Processor,
        config: BertConfig,
        patches: PatchEmbeddings,
        norm_eps: float | None,
    ) -> None:
        super().__init__(options, processor, config.hidden_size)
        self.bert = Bert(config, replace(options.bert_settings(config), norm_first=True, norm_eps=norm_eps))
        self.patches = patches
        self.text_modality = nn.Embedding(2, config.hidden_size)
        self.image_modality = nn.Embedding(2, config.hidden_size)
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def needs_photos(cls, options: ViltOptions) -> bool:
        return True

    @classmethod
    def recognize(cls, checkpoint: PretrainedCheckpoint) -> int | None:
        is_vilt = checkpoint.config.get("model_type", "vilt") == "vilt" and checkpoint.find(r"(.*patch_embed.*)")
        return 0 if is_vilt else None

    @classmethod
    def load_processor(cls, options: ViltOptions) -> Processor:
        checkpoint = PretrainedCheckpoint(options.weights)
        layout = find_layout(checkpoint)
        patch_size = layout.patch_size(checkpoint)
        if options.shorter_side < patch_size:
            raise UserError(f"shorter_side is {options.shorter_side}, but one patch of {checkpoint} is {patch_size}.")
        config = layout.read_config(checkpoint)
        tokenizer = load_bert_tokenizer(checkpoint, config, options.tokenizer, options.max_text_length)
        return PatchProcessor(tokenizer, PatchGrid(options.shorter_side, patch_size))

    @classmethod
    def load(cls, options: ViltOptions, processor: Processor, feature_size: int) -> "Vilt":
        checkpoint = PretrainedCheckpoint(options.weights)
        layout = find_layout(checkpoint)
        config = layout.read_config(checkpoint)
        grid_side = isqrt(checkpoint.shape(layout.patches["positions"])[1] - 1)
        patches = PatchEmbeddings(config.hidden_size, layout.patch_size(checkpoint), grid_side)
        backbone = cls(options, processor, config, patches, layout.norm_eps)
        key_map = {
            **prefixed("bert.", "", bert_key_map(backbone.bert, layout.embeddings, layout.layers, layout.layer_keys)),
            **prefixed("patches.", "", layout.patches),
            "bert.encoder.norm": layout.final_norm,
            "text_modality": layout.text_modality,
            "image_modality": layout.image_modality,
        }
        checkpoint.load_into(backbone, key_map)
        return backbone

    def encode_images(self, images: RegionBatch) -> ImageStates:
        states = self.dropout(self.patches(images)) + self.image_modality.weight[1]
        return ImageStates.of_regions(states, images)

    def embed_text(self, texts: TextBatch, images: ImageStates) -> Tokens:
        text = self.bert.embeddings(self.embed_tokens(texts.ids), texts.mask, torch.zeros_like(texts.ids))
        image_cls = self.patches.start + self.patches.positions[:, :1]
        image_cls = self.dropout(image_cls.expand(len(text), -1, -1))
        vectors = torch.cat([text + self.text_modality.weight[0], image_cls + self.image_modality.weight[1]], dim=1)
        return Tokens(vectors, F.pad(texts.mask, (0, 1), value=True))

    def pretrained_heads(self) -> PretrainedHeads:
        checkpoint = PretrainedCheckpoint(self.options.weights)
        layout = find_layout(checkpoint)
        itm = load_match_head(checkpoint, layout.pooler, layout.matcher, MATCH_CLASS)
        return PretrainedHeads(load_word_head(checkpoint, layout.read_config(checkpoint), layout.embeddings), itm)
