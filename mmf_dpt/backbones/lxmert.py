"""LXMERT, on transformers' modules: text and regions are encoded apart, and then attend to each other.

Shape letters as in `batches`, with E attention heads and Q output positions with [CLS].
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import LxmertConfig, LxmertModel

from mmf_dpt.backbones.attention import Refine, RefineContext, Site
from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.bert import (
    export_shapes,
    load_bert_tokenizer,
)
from mmf_dpt.backbones.checkpoints.heads import load_match_head, load_word_head
from mmf_dpt.backbones.checkpoints.pretrained import (
    PretrainedCheckpoint,
    require_feature_size,
    require_model_type,
)
from mmf_dpt.backbones.interface import Backbone, PretrainedHeads
from mmf_dpt.backbones.options import TransformerOptions
from mmf_dpt.backbones.processor import Processor, RegionProcessor
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.data.images.regions import BOTTOM_UP
from mmf_dpt.modules.encoder import log_attention_weights
from mmf_dpt.modules.tensors import NO_INDEX, box_shares, masked_mean
from mmf_dpt.shipped import default_config_path

MATCH_CLASS = 1


@register_backbone("lxmert", default_config_path("backbones/lxmert"))
class Lxmert(Backbone[TransformerOptions, RegionBatch]):
    """LXMERT (Tan and Bansal, 2019). Its last cross-attention can be refined."""

    options_class = TransformerOptions
    frozen_are_pretrained = True
    detector = BOTTOM_UP

    def __init__(self, options: TransformerOptions, processor: Processor, config: LxmertConfig) -> None:
        super().__init__(options, processor, config.hidden_size)
        self.config = config
        model = LxmertModel(config)
        self.embeddings = model.embeddings
        self.encoder = model.encoder
        self.word_embeddings.requires_grad_(not options.freeze_words)
        # Nothing reads the regions' last states, and weights without a gradient would stall distributed training.
        last = self.encoder.x_layers[-1]
        del last.visn_self_att, last.visn_inter, last.visn_output

    @classmethod
    def needs_photos(cls, options: TransformerOptions) -> bool:
        return False

    @classmethod
    def recognize(cls, checkpoint: PretrainedCheckpoint) -> int | None:
        projection = checkpoint.find(r"((?:.*\.)?visn_fc\.visn_fc\.weight)")
        return checkpoint.shape(projection)[1] if projection else None

    @classmethod
    def load_processor(cls, options: TransformerOptions) -> Processor:
        checkpoint = PretrainedCheckpoint(options.weights)
        config = _read_config(checkpoint, options)
        return RegionProcessor(load_bert_tokenizer(checkpoint, config, options.tokenizer, options.max_text_length))

    @classmethod
    def load(cls, options: TransformerOptions, processor: Processor, feature_size: int) -> "Lxmert":
        checkpoint = PretrainedCheckpoint(options.weights)
        config = _read_config(checkpoint, options)
        require_feature_size(checkpoint, config.visual_feat_dim, feature_size)
        backbone = cls(options, processor, config)
        prefix = _prefix(checkpoint)
        checkpoint.load_into(backbone, {name: prefix + name for name in backbone.state_dict()})
        return backbone

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def encode_images(self, images: RegionBatch) -> ImageStates:
        corners = box_shares(images.boxes, images.sizes)[..., :4]
        states = self.encoder.visn_fc(images.features.float(), corners)
        for layer in self.encoder.r_layers:
            [states] = layer(states, _additive_mask(images.mask))
        return ImageStates.of_regions(states, images)

    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        regions, region_mask = images.for_texts(texts)
        tokens = self.embeddings(None, torch.zeros_like(texts.ids), self.embed_tokens(texts.ids))
        question = masked_mean(tokens, texts.word_index != NO_INDEX)
        image = masked_mean(regions, region_mask)
        text_bias = _additive_mask(texts.mask)
        for layer in self.encoder.layer:
            [tokens] = layer(tokens, text_bias)
        *cross_layers, last = self.encoder.x_layers
        for layer in cross_layers:
            tokens, regions = layer(tokens, text_bias, regions, _additive_mask(region_mask))

        context = RefineContext(question, image, texts, images)
        positions = F.pad(texts.output_positions, (1, 0))  # [CLS] first.
        tokens, attention = _cross_attend(last.visual_attention, tokens, regions, positions, context, refine)
        tokens = last.lang_self_att(tokens, text_bias)[0]
        states = tokens.take_along_dim(positions[..., None], dim=1)
        states = last.lang_output(last.lang_inter(states), states)
        return BackboneOutput(states[:, 0], states[:, 1:], question, image, attention.mean(1))

    def pretrained_heads(self) -> PretrainedHeads:
        checkpoint = PretrainedCheckpoint(self.options.weights)
        prefix = _prefix(checkpoint)
        itm = load_match_head(checkpoint, f"{prefix}pooler.dense", "cls.seq_relationship", MATCH_CLASS)
        return PretrainedHeads(load_word_head(checkpoint, self.config, f"{prefix}embeddings."), itm)

    def export(self, folder: Path) -> dict[str, Path | None]:
        return export_shapes(self.options.weights, self.processor.tokenizer, folder)


def _read_config(checkpoint: PretrainedCheckpoint, options: TransformerOptions) -> LxmertConfig:
    """Its config with our dropouts. A bare file, as LXMERT's authors publish it, has the default sizes."""
    require_model_type(checkpoint, "lxmert")
    dropouts: dict[str, Any] = {
        "hidden_dropout_prob": options.dropout,
        "attention_probs_dropout_prob": options.attention_dropout,
    }
    return LxmertConfig(**checkpoint.config | dropouts)


def _prefix(checkpoint: PretrainedCheckpoint) -> str:
    return checkpoint.find(r"(lxmert\.|bert\.).*") or ""


def _additive_mask(mask: Tensor) -> Tensor:
    """A `mask` [N, S] as transformers adds it to attention scores: [N, 1, 1, S]."""
    return torch.where(mask, 0, torch.finfo(torch.float32).min)[:, None, None]


def _cross_attend(
    layer: Any, tokens: Tensor, regions: Tensor, positions: Tensor, context: RefineContext, refine: Refine | None
) -> tuple[Tensor, Tensor]:
    """transformers' cross-attention `layer`, spelled out so that the attention of `positions` [N, Q] can be refined.

    Returns the tokens' states [N, T, H], and that attention [N, E, Q, R].
    """
    mask = context.images.mask[context.texts.image_index]
    heads = layer.att.num_attention_heads

    def split_heads(states: Tensor) -> Tensor:
        return states.unflatten(-1, (heads, -1)).transpose(1, 2)

    query = split_heads(layer.att.query(tokens))
    key = split_heads(layer.att.key(regions))
    value = split_heads(layer.att.value(regions))
    log_attention = log_attention_weights(query, key, mask)
    index = positions[:, None, :, None].expand(-1, heads, -1, regions.shape[1])
    selected = log_attention.gather(2, index)
    if refine is not None:
        selected = refine(Site("regions"), selected, mask, context)
        selected = selected.masked_fill(~mask[:, None, None], torch.finfo(selected.dtype).min)
        log_attention = log_attention.scatter(2, index, selected)
    attended = layer.att.dropout(log_attention.exp()).to(value.dtype) @ value
    return layer.output(attended.transpose(1, 2).flatten(2), tokens), selected.exp()
