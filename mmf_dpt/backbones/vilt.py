"""ViLT: one ViT over `[CLS] text [SEP] [image CLS] patches`. Shape letters as in `interface`, with R patches."""

from dataclasses import dataclass
from math import isqrt

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertConfig

from mmf_dpt.backbones.checkpoints.bert import UNCASED, Bert, load_bert_tokenizer, read_sizes, require_model_type
from mmf_dpt.backbones.checkpoints.heads import load_match_head, load_word_head
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint, nested
from mmf_dpt.backbones.checkpoints.vilt import Layout, find_layout
from mmf_dpt.backbones.interface import ImageStates, PretrainedHeads, RegionBatch, TextBatch
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.single_stream import SingleStream, Tokens
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.images.photos import PatchGrid
from mmf_dpt.errors import UserError
from mmf_dpt.options import require_range

MATCH_CLASS = 1


@dataclass
class ViltOptions(SingleStreamOptions):
    shorter_side: int = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("shorter_side", self.shorter_side, 1)


class PatchEmbeddings(nn.Module):
    """`positions` are learned on a square grid, after one for `start`, the image's own [CLS]."""

    def __init__(self, hidden_size: int, patch_size: int, grid_side: int) -> None:
        super().__init__()
        self.grid_side = grid_side
        self.projection = nn.Conv2d(3, hidden_size, patch_size)
        self.start = nn.Parameter(torch.zeros(1, 1, hidden_size))
        self.positions = nn.Parameter(torch.zeros(1, 1 + grid_side**2, hidden_size))

    def forward(self, images: RegionBatch) -> Tensor:
        pixels = images.features.float() / 127.5 - 1
        return F.linear(pixels, self.projection.weight.flatten(1), self.projection.bias) + self._place(images)

    def _place(self, images: RegionBatch) -> Tensor:
        """[B, R, H]: the square grid, stretched bilinearly so that its corners lie on each image's corner patches."""
        sides = images.boxes[:, :1, 2:]  # The first patch starts at 0.
        cells, last = (images.boxes[..., :2] / sides).round(), (images.sizes[:, None] / sides).round() - 1
        points = cells / last.clamp(min=1) * (self.grid_side - 1)
        distances = (points[..., None] - torch.arange(self.grid_side, device=points.device)).abs()
        across, down = (1 - distances).clamp(min=0).unbind(2)
        return (down[..., None] * across[..., None, :]).flatten(2) @ self.positions[0, 1:]


def _open(options: ViltOptions) -> tuple[PretrainedCheckpoint, Layout, BertConfig]:
    checkpoint = PretrainedCheckpoint(options.weights)
    require_model_type(checkpoint, "vilt")
    layout = find_layout(checkpoint)
    return checkpoint, layout, read_sizes(checkpoint, layout.embeddings, layout.layers, layout.layer_keys["fc1"])


def _patch_size(checkpoint: PretrainedCheckpoint, layout: Layout) -> int:
    return checkpoint.shape(f"{layout.patches['projection']}.weight")[-1]


class Vilt(SingleStream):
    options_class = ViltOptions

    def __init__(self, options: ViltOptions, config: BertConfig, patches: PatchEmbeddings, norm_eps: float) -> None:
        super().__init__()
        self.options, self.hidden_size = options, config.hidden_size
        self.tokenizer = load_bert_tokenizer(options, config, UNCASED)
        self.bert = Bert(config, options, norm_first=True, norm_eps=norm_eps)
        self.patches = patches
        self.text_modality, self.image_modality = (nn.Embedding(2, config.hidden_size) for _ in range(2))
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def load(cls, options: ViltOptions, feature_size: int) -> "Vilt":
        checkpoint, layout, config = _open(options)
        grid_side = isqrt(checkpoint.shape(layout.patches["positions"])[1] - 1)
        patches = PatchEmbeddings(config.hidden_size, _patch_size(checkpoint, layout), grid_side)
        backbone = cls(options, config, patches, layout.norm_eps or config.layer_norm_eps)
        keys = {
            **nested("bert.", "", backbone.bert.keys(layout.embeddings, layout.layers, layout.layer_keys)),
            **nested("patches.", "", layout.patches),
            "bert.encoder.norm": layout.final_norm,
            "text_modality": layout.text_modality,
            "image_modality": layout.image_modality,
        }
        checkpoint.load_into(backbone, keys)
        return backbone

    @classmethod
    def load_tokenizer(cls, options: ViltOptions) -> Tokenizer:
        return load_bert_tokenizer(options, _open(options)[2], UNCASED)

    @classmethod
    def reads_photos(cls, options: ViltOptions) -> bool:
        return True

    @classmethod
    def patch_grid(cls, options: ViltOptions) -> PatchGrid:
        checkpoint, layout, _ = _open(options)
        if options.shorter_side < (patch_size := _patch_size(checkpoint, layout)):
            raise UserError(f"shorter_side is {options.shorter_side}, but one patch of {checkpoint} is {patch_size}.")
        return PatchGrid(options.shorter_side, patch_size)

    def encode_images(self, images: RegionBatch) -> ImageStates:
        return ImageStates(self.dropout(self.patches(images)) + self.image_modality.weight[1], images.mask, images)

    def embed(self, texts: TextBatch, images: ImageStates) -> Tokens:
        text = self.bert.embeddings(self.word_vectors(texts.ids), texts.mask, torch.zeros_like(texts.ids))
        start = self.dropout((self.patches.start + self.patches.positions[:, :1]).expand(len(text), -1, -1))
        vectors = torch.cat([text + self.text_modality.weight[0], start + self.image_modality.weight[1]], dim=1)
        return Tokens(vectors, F.pad(texts.mask, (0, 1), value=True))

    def map_box_prior(self, prior: Tensor, boxes: Tensor, images: ImageStates) -> Tensor:
        """Share each box's weight among the patches, by how much of it lies in each."""
        boxes, patches = boxes[:, :, None], images.source.boxes[:, None]
        sides = boxes[..., 2:].minimum(patches[..., 2:]) - boxes[..., :2].maximum(patches[..., :2])
        overlap = sides.clamp(min=0).prod(-1) * images.mask[:, None]
        shares = overlap / overlap.sum(-1, keepdim=True).clamp(min=torch.finfo(overlap.dtype).tiny)
        return torch.einsum("b...p,bpr->b...r", prior, shares.to(prior.dtype))

    def pretrained_heads(self) -> PretrainedHeads:
        checkpoint, layout, config = _open(self.options)
        itm = load_match_head(checkpoint, layout.pooler, layout.matcher, MATCH_CLASS)
        return PretrainedHeads(load_word_head(checkpoint, config, layout.embeddings), itm)
