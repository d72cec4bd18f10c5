"""VinVL and Oscar: one BERT over `[CLS] text [SEP] tags [SEP] regions`. Shape letters as in `interface`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from transformers import BertConfig

from mmf_dpt.backbones.bert import (
    Bert,
    TextEmbeddings,
    key_prefix,
    load_bert_heads,
    load_bert_tokenizer,
    read_bert_config,
)
from mmf_dpt.backbones.encoder import redistribute
from mmf_dpt.backbones.interface import (
    NO_INDEX,
    Backbone,
    EncodedImages,
    Images,
    PretrainedHeads,
    Reading,
    Refine,
    RefineContext,
    Site,
    Texts,
    masked_mean,
)
from mmf_dpt.backbones.links import BOX_SIZE, TYPICAL_BOX, TagLinks
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.weights import KeyOf, load_strictly, read_tensors, renaming
from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, require_choice, some
from mmf_dpt.options import require_range

MATCH_CLASS = 0
FEATURE_START_STD = 0.003
BOX_START_STD = 0.05


@dataclass
class VinvlOptions:
    weights: str = MISSING
    layers: int | None = MISSING
    tags: str = MISSING
    max_text_length: int = MISSING
    dropout: float = MISSING
    attention_dropout: float = MISSING
    freeze_words: bool = MISSING
    feature_scale: float = MISSING
    notice_if_text_only: bool = MISSING

    def __post_init__(self) -> None:
        require_choice("tags", self.tags, ("text", "links", "none"))
        require_range("feature_scale", self.feature_scale, 0)
        require_range("layers", self.layers, 1)
        require_range("max_text_length", self.max_text_length, 8)
        require_range("dropout", self.dropout, 0, 1)
        require_range("attention_dropout", self.attention_dropout, 0, 1)


def box_encoding(boxes: Tensor, sizes: Tensor) -> Tensor:
    """VinVL's x1, y1, x2, y2, width and height [B, R, 6], as shares of the image's size."""
    corners = boxes / sizes.repeat(1, 2)[:, None]
    return torch.cat([corners, corners[..., 2:] - corners[..., :2]], dim=-1)


class RegionEmbeddings(nn.Module):
    """Regions get no position and no segment."""

    def __init__(self, feature_size: int, hidden_size: int, norm_eps: float | None, feature_scale: float) -> None:
        super().__init__()
        self.feature_scale = feature_scale
        self.projection = nn.Linear(feature_size + BOX_SIZE, hidden_size)
        self.norm = nn.Identity() if norm_eps is None else nn.LayerNorm(hidden_size, norm_eps)

    def forward(self, images: Images) -> Tensor:
        parts = [images.features.float() * self.feature_scale, box_encoding(images.boxes, images.sizes)]
        return self.norm(self.projection(torch.cat(parts, dim=-1)))

    @torch.no_grad()
    def start_like(self, text: TextEmbeddings) -> None:
        """For a BERT that knows only text: regions start as second-segment tokens, with their few box values heard."""
        features, box = self.projection.weight.tensor_split([-BOX_SIZE], dim=1)
        features.normal_(std=FEATURE_START_STD)
        box.normal_(std=BOX_START_STD)
        self.projection.bias.copy_(text.segments.weight[1] - box @ torch.tensor(TYPICAL_BOX))
        self.norm.load_state_dict(text.norm.state_dict())


class Vinvl(Backbone):
    options_class = VinvlOptions

    def __init__(self, options: VinvlOptions, config: BertConfig, tokenizer: Tokenizer, feature_size: int) -> None:
        super().__init__()
        self.options, self.config, self.tokenizer = options, config, tokenizer
        self.hidden_size = config.hidden_size
        self.has_seen_images = hasattr(config, "img_feature_dim")
        self.bert = Bert(config, options.layers or config.num_hidden_layers, options.dropout, options.attention_dropout)
        self.bert.embeddings.words.requires_grad_(not options.freeze_words)
        has_norm = getattr(config, "use_img_layernorm", not self.has_seen_images)
        norm_eps = getattr(config, "img_layer_norm_eps", config.layer_norm_eps) if has_norm else None
        self.regions = RegionEmbeddings(feature_size, config.hidden_size, norm_eps, options.feature_scale)
        self.links = TagLinks(config.hidden_size) if options.tags == "links" else None
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def load(cls, options: VinvlOptions, feature_size: int) -> "Vinvl":
        source = options.weights
        config = read_bert_config(source)
        if (options.layers or 0) > config.num_hidden_layers:
            raise UserError(f"{options.layers} layers were asked for, but '{source}' has {config.num_hidden_layers}.")
        if (size := getattr(config, "img_feature_dim", feature_size + BOX_SIZE) - BOX_SIZE) != feature_size:
            raise UserError(f"'{source}' was trained on features of size {size}, but the dataset's are {feature_size}.")
        backbone = cls(options, config, cls.load_tokenizer(options), feature_size)
        backbone._load_weights(read_tensors(source))
        if options.notice_if_text_only and not backbone.has_seen_images:
            notice(
                f"Starting from {source}, which has never seen an image. The paper's accuracy needs VinVL's weights: "
                "name their folder in VINVL_DIR."
            )
        return backbone

    @classmethod
    def load_tokenizer(cls, options: VinvlOptions) -> Tokenizer:
        return load_bert_tokenizer(options.weights, options.max_text_length)

    def _load_weights(self, tensors: Mapping[str, Tensor]) -> None:
        source, prefix = self.options.weights, key_prefix(tensors)
        owners = {"projection": f"{prefix}img_embedding", "norm": f"{prefix}LayerNorm"}
        described = {
            f"{owners['projection']}.weight": self.has_seen_images,
            f"{owners['norm']}.weight": getattr(self.config, "use_img_layernorm", False),
            f"{prefix}encoder.layer.{self.config.num_hidden_layers}.output.dense.weight": False,
        }
        if stray := [key for key, has_place in described.items() if key in tensors and not has_place]:
            raise UserError(f"'{source}' holds {some(stray)}, for which its config.json has no place.")
        parts: list[tuple[nn.Module, KeyOf]] = [(self.bert, partial(self.bert.published_key, prefix))]
        if self.has_seen_images:
            parts.append((self.regions, renaming(owners)))
        load_strictly(parts, tensors, source)
        if not self.has_seen_images:
            self.regions.start_like(self.bert.embeddings)

    def encode_images(self, images: Images) -> EncodedImages:
        return EncodedImages(self.dropout(self.regions(images)), images.mask, images)

    def read(self, texts: Texts, images: EncodedImages, refine: Refine | None = None) -> Reading:
        ids, mask, segments = texts.ids, texts.mask, torch.zeros_like(texts.ids)
        if self.options.tags == "text":
            tag_ids, tag_mask = self._tag_segment(texts, images.source)
            ids, mask = torch.cat([ids, tag_ids], dim=1), torch.cat([mask, tag_mask], dim=1)
            segments = torch.cat([segments, torch.ones_like(tag_ids)], dim=1)
        tokens = self.bert.embeddings(self.word_vectors(ids), mask, segments)
        regions = images.states.index_select(0, texts.image_index)  # Unlike [], its gradient is repeatable on a CPU.
        region_mask = images.mask[texts.image_index]
        question = masked_mean(tokens[:, : texts.ids.shape[1]], texts.word_index != NO_INDEX)
        image = masked_mean(regions, region_mask)
        if self.links is not None:
            to_tokens, to_regions = self._link(self.links, texts, images.source)
            tokens, regions = tokens + to_tokens, regions + to_regions

        adjust = None
        if refine is not None:
            context = RefineContext(question, image, texts, images)
            adjust = partial(
                redistribute, mask=region_mask, refine=lambda log: refine(Site("regions"), log, region_mask, context)
            )
        rows = nn.functional.pad(texts.asked, (1, 0))  # [CLS] first.
        inputs = torch.cat([tokens, regions], dim=1)
        states, attention = self.bert.encoder(inputs, torch.cat([mask, region_mask], dim=1), rows, adjust)
        return Reading(states[:, 0], states[:, 1:], question, image, attention[..., ids.shape[1] :].mean(1))

    def _tag_segment(self, texts: Texts, images: Images) -> tuple[Tensor, Tensor]:
        """Ids and mask [N, G + 1] of `tags [SEP]`. The tags get only the room that the text leaves."""
        ids, real = images.tag_ids[texts.image_index], images.tag_index[texts.image_index] != NO_INDEX
        room = self.tokenizer.max_length - texts.mask.sum(1, keepdim=True) - 1
        kept = real & (real.cumsum(1) <= room)
        with_end = nn.functional.pad(ids, (0, 1), value=self.tokenizer.end_id)
        return with_end, torch.cat([kept, kept.any(1, keepdim=True)], dim=1)

    def _link(self, links: TagLinks, texts: Texts, images: Images) -> tuple[Tensor, Tensor]:
        own = texts.image_index
        words, tags = self.word_vectors(texts.ids), self.word_vectors(images.tag_ids[own])
        boxes = box_encoding(images.boxes, images.sizes)[own]
        return links(texts, words, tags, images.tag_index[own], boxes, images.mask[own])

    @property
    def words(self) -> nn.Embedding:
        return self.bert.embeddings.words

    def pretrained_heads(self) -> PretrainedHeads:
        source, match = self.options.weights, MATCH_CLASS if self.has_seen_images else None
        return load_bert_heads(self.config, read_tensors(source), source, match)
