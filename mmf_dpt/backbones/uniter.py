"""UNITER and VILLA: one cased BERT over `[CLS] text [SEP] regions`. Shape letters as in `batches`."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import BertConfig

from mmf_dpt.backbones.batches import ImageStates, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.bert import (
    CASED,
    bert_key_map,
    load_bert_tokenizer,
)
from mmf_dpt.backbones.checkpoints.heads import load_match_head, load_word_head
from mmf_dpt.backbones.checkpoints.pretrained import (
    PretrainedCheckpoint,
    notice_text_only,
    prefixed,
    require_feature_size,
)
from mmf_dpt.backbones.checkpoints.uniter import UniterLayout
from mmf_dpt.backbones.interface import PretrainedHeads
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.processor import Processor, RegionProcessor
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.backbones.single_stream import SingleStream, Tokens
from mmf_dpt.data.images.regions import BOTTOM_UP
from mmf_dpt.modules.bert import Bert
from mmf_dpt.modules.tensors import box_and_area
from mmf_dpt.shipped import default_config_path

MATCH_CLASS = 1
IMAGE_SEGMENT = 1
BOX_SIZE = 7


@dataclass
class UniterOptions(SingleStreamOptions):
    """configs/backbones/uniter.yaml describes them."""

    notice_if_text_only: bool


class RegionEmbeddings(nn.Module):
    """The normalized sum of a region's features, its box and the image's segment."""

    def __init__(self, feature_size: int, hidden_size: int, norm_eps: float) -> None:
        super().__init__()
        self.features = nn.Linear(feature_size, hidden_size)
        self.box = nn.Linear(BOX_SIZE, hidden_size)
        self.feature_norm = nn.LayerNorm(hidden_size, norm_eps)
        self.box_norm = nn.LayerNorm(hidden_size, norm_eps)
        self.norm = nn.LayerNorm(hidden_size, norm_eps)

    def forward(self, images: RegionBatch, segment: Tensor) -> Tensor:
        features = self.feature_norm(self.features(images.features.float()))
        boxes = self.box_norm(self.box(box_and_area(images.boxes, images.sizes)))
        return self.norm(features + boxes + segment)


@register_backbone("uniter", default_config_path("backbones/uniter"))
class Uniter(SingleStream[UniterOptions]):
    """UNITER (Chen et al., 2020), from its own weights, from VILLA's, or from any BERT."""

    options_class = UniterOptions

    def __init__(self, options: UniterOptions, processor: Processor, config: BertConfig, feature_size: int) -> None:
        super().__init__(options, processor, config.hidden_size)
        self.bert = Bert(config, options.bert_settings(config))
        self.regions = RegionEmbeddings(feature_size, config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def needs_photos(cls, options: UniterOptions) -> bool:
        return False

    @classmethod
    def recognize(cls, checkpoint: PretrainedCheckpoint) -> int | None:
        projection = checkpoint.find(r"((?:.*\.)?img_linear\.weight)")
        return checkpoint.shape(projection)[1] if projection else None

    @classmethod
    def load_processor(cls, options: UniterOptions) -> Processor:
        checkpoint = PretrainedCheckpoint(options.weights)
        config = UniterLayout(checkpoint).config
        tokenizer = load_bert_tokenizer(checkpoint, config, options.tokenizer, options.max_text_length, CASED)
        return RegionProcessor(tokenizer)

    @classmethod
    def load(cls, options: UniterOptions, processor: Processor, feature_size: int) -> "Uniter":
        checkpoint = PretrainedCheckpoint(options.weights)
        layout = UniterLayout(checkpoint)
        backbone = cls(options, processor, layout.config, feature_size)
        bert_keys = bert_key_map(backbone.bert, layout.embeddings, layout.layers)
        if layout.has_seen_images:
            trained_on = checkpoint.shape(f"{layout.regions['features']}.weight")[1]
            require_feature_size(checkpoint, trained_on, feature_size)
            checkpoint.load_into(backbone, prefixed("bert.", "", bert_keys) | prefixed("regions.", "", layout.regions))
            backbone.detector = BOTTOM_UP
        else:
            checkpoint.load_into(backbone.bert, bert_keys)
            backbone.regions.norm.load_state_dict(backbone.bert.embeddings.norm.state_dict())
            if options.notice_if_text_only:
                notice_text_only(checkpoint, "UNITER", "UNITER_WEIGHTS")
        return backbone

    def encode_images(self, images: RegionBatch) -> ImageStates:
        states = self.regions(images, self.bert.embeddings.segments.weight[IMAGE_SEGMENT])
        return ImageStates.of_regions(self.dropout(states), images)

    def embed_text(self, texts: TextBatch, images: ImageStates) -> Tokens:
        vectors = self.bert.embeddings(self.embed_tokens(texts.ids), texts.mask, torch.zeros_like(texts.ids))
        return Tokens(vectors, texts.mask)

    def pretrained_heads(self) -> PretrainedHeads:
        checkpoint = PretrainedCheckpoint(self.options.weights)
        layout = UniterLayout(checkpoint)
        itm = load_match_head(checkpoint, layout.pooler, layout.matcher, MATCH_CLASS)
        return PretrainedHeads(load_word_head(checkpoint, layout.config, layout.embeddings), itm)
