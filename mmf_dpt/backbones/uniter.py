"""UNITER and VILLA: one cased BERT over `[CLS] text [SEP] regions`. Shape letters as in `interface`."""

from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from transformers import BertConfig

from mmf_dpt.backbones.checkpoints.bert import (
    CASED,
    Bert,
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
from mmf_dpt.backbones.interface import ImageStates, PretrainedHeads, RegionBatch, TextBatch, box_and_area
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.single_stream import SingleStream, Tokens
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.images.regions import BOTTOM_UP
from mmf_dpt.errors import UserError

MATCH_CLASS = 1
IMAGE_SEGMENT = 1
BOX_SIZE = 7

REGION_KEYS = {
    "features": "img_linear",
    "feature_norm": "img_layer_norm",
    "box": "pos_linear",
    "box_norm": "pos_layer_norm",
}


@dataclass
class UniterOptions(SingleStreamOptions):
    notice_if_text_only: bool = MISSING


class Layout:
    """Where a checkpoint of UNITER's, of MMF's or of a plain BERT keeps each part."""

    def __init__(self, checkpoint: PretrainedCheckpoint) -> None:
        require_model_type(checkpoint, "bert")
        own = checkpoint.find(r"((?:uniter\.){1,2})encoder\..*")
        if own is None and checkpoint.find(r".*\.(img_embedding)\..*"):
            raise UserError(f"{checkpoint} holds VinVL's or Oscar's weights. Their backbone's type is vinvl.")
        prefix, in_mmf = own or bert_prefix(checkpoint), own == "uniter.uniter."
        self.has_seen_images = own is not None
        self.embeddings = prefix + ("text_embeddings." if in_mmf else "embeddings.")
        self.layers = f"{prefix}encoder.layer"
        norm = "final_layer_norm" if in_mmf else "LayerNorm"
        self.regions = nested("", f"{prefix}img_embeddings.", {**REGION_KEYS, "norm": norm})
        self.pooler = "uniter.heads.itm.pooler.dense" if in_mmf else f"{prefix}pooler.dense"
        self.matcher = "uniter.heads.itm.cls.seq_relationship" if in_mmf else "itm_output"
        self.config = read_sizes(checkpoint, self.embeddings, self.layers)


class RegionEmbeddings(nn.Module):
    def __init__(self, feature_size: int, hidden_size: int, norm_eps: float) -> None:
        super().__init__()
        self.features, self.box = nn.Linear(feature_size, hidden_size), nn.Linear(BOX_SIZE, hidden_size)
        self.feature_norm, self.box_norm, self.norm = (nn.LayerNorm(hidden_size, norm_eps) for _ in range(3))

    def forward(self, images: RegionBatch, segment: Tensor) -> Tensor:
        box = self.box(box_and_area(images.boxes, images.sizes))
        return self.norm(self.feature_norm(self.features(images.features.float())) + self.box_norm(box) + segment)


class Uniter(SingleStream):
    options_class = UniterOptions

    def __init__(self, options: UniterOptions, config: BertConfig, feature_size: int) -> None:
        super().__init__()
        self.options, self.hidden_size = options, config.hidden_size
        self.tokenizer = load_bert_tokenizer(options, config, CASED)
        self.bert = Bert(config, options)
        self.regions = RegionEmbeddings(feature_size, config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def load(cls, options: UniterOptions, feature_size: int) -> "Uniter":
        checkpoint = PretrainedCheckpoint(options.weights)
        layout = Layout(checkpoint)
        backbone = cls(options, layout.config, feature_size)
        keys = backbone.bert.keys(layout.embeddings, layout.layers)
        if layout.has_seen_images:
            require_feature_size(checkpoint, checkpoint.shape(f"{layout.regions['features']}.weight")[1], feature_size)
            checkpoint.load_into(backbone, nested("bert.", "", keys) | nested("regions.", "", layout.regions))
            backbone.detector = BOTTOM_UP
        else:
            checkpoint.load_into(backbone.bert, keys)
            backbone.regions.norm.load_state_dict(backbone.bert.embeddings.norm.state_dict())
            if options.notice_if_text_only:
                notice_text_only(checkpoint, "UNITER", "UNITER_WEIGHTS")
        return backbone

    @classmethod
    def load_tokenizer(cls, options: UniterOptions) -> Tokenizer:
        return load_bert_tokenizer(options, Layout(PretrainedCheckpoint(options.weights)).config, CASED)

    def encode_images(self, images: RegionBatch) -> ImageStates:
        states = self.regions(images, self.bert.embeddings.segments.weight[IMAGE_SEGMENT])
        return ImageStates(self.dropout(states), images.mask, images)

    def embed(self, texts: TextBatch, images: ImageStates) -> Tokens:
        vectors = self.bert.embeddings(self.word_vectors(texts.ids), texts.mask, torch.zeros_like(texts.ids))
        return Tokens(vectors, texts.mask)

    def pretrained_heads(self) -> PretrainedHeads:
        checkpoint = PretrainedCheckpoint(self.options.weights)
        layout = Layout(checkpoint)
        itm = load_match_head(checkpoint, layout.pooler, layout.matcher, MATCH_CLASS)
        return PretrainedHeads(load_word_head(checkpoint, layout.config, layout.embeddings), itm)
