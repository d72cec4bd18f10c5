"""VinVL and Oscar: one BERT over `[CLS] text [SEP] tags [SEP] regions`. Shape letters as in `interface`."""

from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from transformers import BertConfig

from mmf_dpt.backbones.checkpoints.bert import (
    UNCASED,
    Bert,
    TextEmbeddings,
    bert_prefix,
    load_bert_tokenizer,
    read_sizes,
    require_model_type,
)
from mmf_dpt.backbones.checkpoints.heads import load_match_head, load_word_head
from mmf_dpt.backbones.checkpoints.pretrained import (
    PretrainedCheckpoint,
    nested,
    notice_text_only,
    require_feature_size,
)
from mmf_dpt.backbones.interface import NO_INDEX, ImageStates, PretrainedHeads, RegionBatch, TextBatch, box_shares
from mmf_dpt.backbones.links import BOX_SIZE, TYPICAL_BOX, TagLinks
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.single_stream import SingleStream, Tokens
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.images.regions import BOTTOM_UP, VINVL
from mmf_dpt.errors import UserError, join_names, require_choice
from mmf_dpt.options import require_range

MATCH_CLASS = 0
FEATURE_START_STD = 0.003
BOX_START_STD = 0.05


@dataclass
class VinvlOptions(SingleStreamOptions):
    tags: str = MISSING
    feature_scale: float = MISSING
    notice_if_text_only: bool = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("tags", self.tags, ("text", "links", "none"))
        require_range("feature_scale", self.feature_scale, 0)


class Layout:
    """Where a checkpoint of Oscar's, of MMF's or of a plain BERT keeps each part."""

    def __init__(self, checkpoint: PretrainedCheckpoint) -> None:
        require_model_type(checkpoint, "bert")
        if checkpoint.find(r"(uniter)\..*"):
            raise UserError(f"{checkpoint} holds UNITER's weights. Their backbone's type is uniter.")
        prefix = bert_prefix(checkpoint)
        self.checkpoint, self.embeddings, self.layers = checkpoint, f"{prefix}embeddings.", f"{prefix}encoder.layer"
        if prefix.startswith("vinvl."):
            self.regions = nested("", f"{prefix}img_embedding.", {"projection": "0", "norm": "1"})
            head = "vinvl.contrast_head.contrast_head"
            self.pooler, self.matcher = f"{head}.pooler.dense", f"{head}.classifier.0"
        else:
            self.regions = nested("", prefix, {"projection": "img_embedding", "norm": "LayerNorm"})
            self.pooler, self.matcher = f"{prefix}pooler.dense", "cls.seq_relationship"

    def read_config(self) -> BertConfig:
        config, tensors = read_sizes(self.checkpoint, self.embeddings, self.layers), self.checkpoint.tensors
        projection, norm = (f"{key}.weight" for key in self.regions.values())
        if self.checkpoint.is_bare and projection in tensors:
            config.update({"img_feature_dim": tensors[projection].shape[1], "use_img_layernorm": norm in tensors})
        described = {projection: hasattr(config, "img_feature_dim"), norm: getattr(config, "use_img_layernorm", False)}
        if stray := [key for key, has_place in described.items() if key in tensors and not has_place]:
            raise UserError(f"{self.checkpoint} holds {join_names(stray)}, for which its config.json has no place.")
        return config

    def detector(self) -> str:
        """Oscar, which read bottom-up features, matched with two classes. VinVL has three."""
        matcher = self.checkpoint.tensors.get(f"{self.matcher}.weight")
        return BOTTOM_UP if matcher is not None and len(matcher) == 2 else VINVL


class RegionEmbeddings(nn.Module):
    """Regions get no position and no segment."""

    def __init__(self, feature_size: int, hidden_size: int, norm_eps: float | None, feature_scale: float) -> None:
        super().__init__()
        self.feature_scale = feature_scale
        self.projection = nn.Linear(feature_size + BOX_SIZE, hidden_size)
        self.norm = nn.Identity() if norm_eps is None else nn.LayerNorm(hidden_size, norm_eps)

    def forward(self, images: RegionBatch) -> Tensor:
        parts = [images.features.float() * self.feature_scale, box_shares(images.boxes, images.sizes)]
        return self.norm(self.projection(torch.cat(parts, dim=-1)))

    @torch.no_grad()
    def start_like(self, text: TextEmbeddings) -> None:
        """For a BERT that knows only text: regions start as second-segment tokens, with their few box values heard."""
        features, box = self.projection.weight.tensor_split([-BOX_SIZE], dim=1)
        features.normal_(std=FEATURE_START_STD)
        box.normal_(std=BOX_START_STD)
        self.projection.bias.copy_(text.segments.weight[1] - box @ torch.tensor(TYPICAL_BOX))
        self.norm.load_state_dict(text.norm.state_dict())


class Vinvl(SingleStream):
    options_class = VinvlOptions

    def __init__(self, options: VinvlOptions, config: BertConfig, feature_size: int) -> None:
        super().__init__()
        self.options, self.config, self.hidden_size = options, config, config.hidden_size
        self.tokenizer = load_bert_tokenizer(options, config, UNCASED)
        self.has_seen_images = hasattr(config, "img_feature_dim")
        self.bert = Bert(config, options)
        has_norm = getattr(config, "use_img_layernorm", not self.has_seen_images)
        norm_eps = getattr(config, "img_layer_norm_eps", config.layer_norm_eps) if has_norm else None
        self.regions = RegionEmbeddings(feature_size, config.hidden_size, norm_eps, options.feature_scale)
        self.links = TagLinks(config.hidden_size) if options.tags == "links" else None
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def load(cls, options: VinvlOptions, feature_size: int) -> "Vinvl":
        checkpoint = PretrainedCheckpoint(options.weights)
        layout = Layout(checkpoint)
        backbone = cls(options, layout.read_config(), feature_size)
        keys = backbone.bert.keys(layout.embeddings, layout.layers)
        if backbone.has_seen_images:
            require_feature_size(checkpoint, backbone.config.img_feature_dim - BOX_SIZE, feature_size)
            parts = nn.ModuleDict({"bert": backbone.bert, "regions": backbone.regions})
            checkpoint.load_into(parts, nested("bert.", "", keys) | nested("regions.", "", layout.regions))
            backbone.detector = layout.detector()
        else:
            checkpoint.load_into(backbone.bert, keys)
            backbone.regions.start_like(backbone.bert.embeddings)
            if options.notice_if_text_only:
                notice_text_only(checkpoint, "VinVL", "VINVL_DIR")
        return backbone

    @classmethod
    def load_tokenizer(cls, options: VinvlOptions) -> Tokenizer:
        return load_bert_tokenizer(options, Layout(PretrainedCheckpoint(options.weights)).read_config(), UNCASED)

    def encode_images(self, images: RegionBatch) -> ImageStates:
        return ImageStates(self.dropout(self.regions(images)), images.mask, images)

    def embed(self, texts: TextBatch, images: ImageStates) -> Tokens:
        ids, mask, segments = texts.ids, texts.mask, torch.zeros_like(texts.ids)
        if self.options.tags == "text":
            tag_ids, tag_mask = self._tag_segment(texts, images.source)
            ids, mask = torch.cat([ids, tag_ids], dim=1), torch.cat([mask, tag_mask], dim=1)
            segments = torch.cat([segments, torch.ones_like(tag_ids)], dim=1)
        return Tokens(self.bert.embeddings(self.word_vectors(ids), mask, segments), mask)

    def _tag_segment(self, texts: TextBatch, images: RegionBatch) -> tuple[Tensor, Tensor]:
        """Ids and mask [N, G + 1] of `tags [SEP]`. The tags get only the room that the text leaves."""
        ids, real = images.tag_ids[texts.image_index], images.tag_index[texts.image_index] != NO_INDEX
        room = self.tokenizer.max_length - texts.mask.sum(1, keepdim=True) - 1
        kept = real & (real.cumsum(1) <= room)
        with_end = nn.functional.pad(ids, (0, 1), value=self.tokenizer.end_id)
        return with_end, torch.cat([kept, kept.any(1, keepdim=True)], dim=1)

    def connect(self, tokens: Tensor, regions: Tensor, texts: TextBatch, images: ImageStates) -> Tensor:
        if self.links is not None:
            own, source = texts.image_index, images.source
            words, tags = self.word_vectors(texts.ids), self.word_vectors(source.tag_ids[own])
            boxes = box_shares(source.boxes, source.sizes)[own]
            to_tokens, to_regions = self.links(texts, words, tags, source.tag_index[own], boxes, source.mask[own])
            tokens, regions = tokens + to_tokens, regions + to_regions
        return super().connect(tokens, regions, texts, images)

    def pretrained_heads(self) -> PretrainedHeads:
        """A plain BERT's next-sentence head has the key of Oscar's ITM head, but has never seen an image."""
        checkpoint = PretrainedCheckpoint(self.options.weights)
        layout = Layout(checkpoint)
        itm = load_match_head(checkpoint, layout.pooler, layout.matcher, MATCH_CLASS) if self.has_seen_images else None
        return PretrainedHeads(load_word_head(checkpoint, self.config, layout.embeddings), itm)
