"""VinVL and Oscar: one BERT over `[CLS] text [SEP] tags [SEP] regions`. Shape letters as in `batches`."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertConfig

from mmf_dpt.backbones.batches import ImageStates, RegionBatch, Tags, TextBatch
from mmf_dpt.backbones.checkpoints.bert import (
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
from mmf_dpt.backbones.checkpoints.vinvl import VinvlLayout
from mmf_dpt.backbones.interface import PretrainedHeads
from mmf_dpt.backbones.links import BOX_SIZE, TYPICAL_BOX, TagLinks
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.processor import Processor, RegionProcessor
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.backbones.single_stream import SingleStream, Tokens
from mmf_dpt.errors import require_choice
from mmf_dpt.modules.bert import Bert, TextEmbeddings
from mmf_dpt.modules.tensors import NO_INDEX, box_shares
from mmf_dpt.options import require_range
from mmf_dpt.shipped import default_config_path

MATCH_CLASS = 0
FEATURE_START_STD = 0.003
BOX_START_STD = 0.05


@dataclass
class VinvlOptions(SingleStreamOptions):
    """configs/backbones/vinvl.yaml describes them."""

    tags: str
    feature_scale: float
    notice_if_text_only: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("tags", self.tags, ("text", "links", "none"))
        require_range("feature_scale", self.feature_scale, 0)


class RegionEmbeddings(nn.Module):
    """One projection of a region's features and box. Regions get no position and no segment."""

    def __init__(self, feature_size: int, hidden_size: int, norm_eps: float | None, feature_scale: float) -> None:
        super().__init__()
        self.feature_scale = feature_scale
        self.projection = nn.Linear(feature_size + BOX_SIZE, hidden_size)
        self.norm = nn.Identity() if norm_eps is None else nn.LayerNorm(hidden_size, norm_eps)

    def forward(self, images: RegionBatch) -> Tensor:
        features = images.features.float() * self.feature_scale
        boxes = box_shares(images.boxes, images.sizes)
        return self.norm(self.projection(torch.cat([features, boxes], dim=-1)))

    @torch.no_grad()
    def initialize_like(self, text: TextEmbeddings) -> None:
        """For a BERT that knows only text: start regions as second-segment tokens, with large weights on their box."""
        features, box = self.projection.weight.tensor_split([-BOX_SIZE], dim=1)
        features.normal_(std=FEATURE_START_STD)
        box.normal_(std=BOX_START_STD)
        self.projection.bias.copy_(text.segments.weight[1] - box @ torch.tensor(TYPICAL_BOX))
        self.norm.load_state_dict(text.norm.state_dict())


@register_backbone("vinvl", default_config_path("backbones/vinvl"))
class Vinvl(SingleStream[VinvlOptions]):
    """VinVL (Zhang et al., 2021), from its own weights, from Oscar's, or from any BERT."""

    options_class = VinvlOptions

    def __init__(self, options: VinvlOptions, processor: Processor, config: BertConfig, feature_size: int) -> None:
        super().__init__(options, processor, config.hidden_size)
        self.config = config
        self.has_seen_images = hasattr(config, "img_feature_dim")
        self.bert = Bert(config, options.bert_settings(config))
        has_norm = getattr(config, "use_img_layernorm", not self.has_seen_images)
        norm_eps = getattr(config, "img_layer_norm_eps", config.layer_norm_eps) if has_norm else None
        self.regions = RegionEmbeddings(feature_size, config.hidden_size, norm_eps, options.feature_scale)
        self.links = TagLinks(config.hidden_size) if options.tags == "links" else None
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def needs_photos(cls, options: VinvlOptions) -> bool:
        return False

    @classmethod
    def recognize(cls, checkpoint: PretrainedCheckpoint) -> int | None:
        projection = checkpoint.find(r"((?:.*\.)?img_embedding(?:\.0)?\.weight)")
        return checkpoint.shape(projection)[1] - BOX_SIZE if projection else None

    @classmethod
    def load_processor(cls, options: VinvlOptions) -> Processor:
        checkpoint = PretrainedCheckpoint(options.weights)
        config = VinvlLayout(checkpoint).read_config()
        return RegionProcessor(load_bert_tokenizer(checkpoint, config, options.tokenizer, options.max_text_length))

    @classmethod
    def load(cls, options: VinvlOptions, processor: Processor, feature_size: int) -> "Vinvl":
        checkpoint = PretrainedCheckpoint(options.weights)
        layout = VinvlLayout(checkpoint)
        backbone = cls(options, processor, layout.read_config(), feature_size)
        bert_keys = bert_key_map(backbone.bert, layout.embeddings, layout.layers)
        if backbone.has_seen_images:
            require_feature_size(checkpoint, backbone.config.img_feature_dim - BOX_SIZE, feature_size)
            pretrained = nn.ModuleDict({"bert": backbone.bert, "regions": backbone.regions})
            key_map = prefixed("bert.", "", bert_keys) | prefixed("regions.", "", layout.regions)
            checkpoint.load_into(pretrained, key_map)
            backbone.detector = layout.detector()
        else:
            checkpoint.load_into(backbone.bert, bert_keys)
            backbone.regions.initialize_like(backbone.bert.embeddings)
            if options.notice_if_text_only:
                notice_text_only(checkpoint, "VinVL", "VINVL_DIR")
        return backbone

    def encode_images(self, images: RegionBatch) -> ImageStates:
        return ImageStates.of_regions(self.dropout(self.regions(images)), images)

    def embed_text(self, texts: TextBatch, images: ImageStates) -> Tokens:
        ids = texts.ids
        mask = texts.mask
        segments = torch.zeros_like(ids)
        if self.options.tags == "text":
            tag_ids, tag_mask = self._tag_segment(texts, images.tags_for_texts(texts))
            ids = torch.cat([ids, tag_ids], dim=1)
            mask = torch.cat([mask, tag_mask], dim=1)
            segments = torch.cat([segments, torch.ones_like(tag_ids)], dim=1)
        return Tokens(self.bert.embeddings(self.embed_tokens(ids), mask, segments), mask)

    def _tag_segment(self, texts: TextBatch, tags: Tags) -> tuple[Tensor, Tensor]:
        """The ids and the mask [N, G + 1] of `tags [SEP]`. The tags get only the room that the text leaves."""
        tokenizer = self.processor.tokenizer
        is_real = tags.index != NO_INDEX
        room = tokenizer.max_length - texts.mask.sum(1, keepdim=True) - 1
        kept = is_real & (is_real.cumsum(1) <= room)
        ids = F.pad(tags.ids, (0, 1), value=tokenizer.sep_id)
        return ids, torch.cat([kept, kept.any(1, keepdim=True)], dim=1)

    def concatenate(self, tokens: Tensor, regions: Tensor, texts: TextBatch, images: ImageStates) -> Tensor:
        if self.links is not None:
            tags = images.tags_for_texts(texts)
            to_tokens, to_regions = self.links(
                texts,
                words=self.embed_tokens(texts.ids),
                tags=self.embed_tokens(tags.ids),
                tag_index=tags.index,
                boxes=box_shares(images.boxes, images.sizes)[texts.image_index],
                mask=images.mask[texts.image_index],
            )
            tokens = tokens + to_tokens
            regions = regions + to_regions
        return super().concatenate(tokens, regions, texts, images)

    def pretrained_heads(self) -> PretrainedHeads:
        checkpoint = PretrainedCheckpoint(self.options.weights)
        layout = VinvlLayout(checkpoint)
        # A plain BERT's next-sentence head has the key of Oscar's ITM head, but has never seen an image.
        itm = load_match_head(checkpoint, layout.pooler, layout.matcher, MATCH_CLASS) if self.has_seen_images else None
        return PretrainedHeads(load_word_head(checkpoint, self.config, layout.embeddings), itm)
