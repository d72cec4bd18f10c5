"""LXMERT, on transformers' modules: text and regions are encoded apart, and then attend to each other.

Shape letters as in `interface`, with E attention heads.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import LxmertConfig, LxmertModel

from mmf_dpt.backbones.checkpoints.bert import UNCASED, load_bert_tokenizer, require_model_type
from mmf_dpt.backbones.checkpoints.heads import load_match_head, load_word_head
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint, require_feature_size
from mmf_dpt.backbones.interface import (
    NO_INDEX,
    Backbone,
    BackboneOutput,
    ImageStates,
    PretrainedHeads,
    Refine,
    RefineContext,
    RegionBatch,
    Site,
    TextBatch,
    box_shares,
    masked_mean,
)
from mmf_dpt.backbones.options import TransformerOptions
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.images.regions import BOTTOM_UP
from mmf_dpt.modules.encoder import Adjust, log_attention_of

MATCH_CLASS = 1


def _read_config(options: TransformerOptions) -> LxmertConfig:
    """A bare file, as LXMERT's authors publish it, has the default sizes."""
    checkpoint = PretrainedCheckpoint(options.weights)
    require_model_type(checkpoint, "lxmert")
    dropouts: dict[str, Any] = {
        "hidden_dropout_prob": options.dropout,
        "attention_probs_dropout_prob": options.attention_dropout,
    }
    return LxmertConfig(**checkpoint.config | dropouts)


def _prefix(checkpoint: PretrainedCheckpoint) -> str:
    return checkpoint.find(r"(lxmert\.|bert\.).*") or ""


def _bias(mask: Tensor) -> Tensor:
    """What transformers adds to attention scores [N, E, Q, S]."""
    return torch.where(mask, 0, torch.finfo(torch.float32).min)[:, None, None]


class Lxmert(Backbone):
    options_class = TransformerOptions
    detector = BOTTOM_UP

    def __init__(self, options: TransformerOptions, config: LxmertConfig) -> None:
        super().__init__()
        self.options, self.config, self.hidden_size = options, config, config.hidden_size
        self.tokenizer = load_bert_tokenizer(options, config, UNCASED)
        model = LxmertModel(config)
        self.embeddings, self.encoder = model.embeddings, model.encoder
        self.words.requires_grad_(not options.freeze_words)
        # Nothing reads the regions' last states, and weights without a gradient would stall distributed training.
        last = self.encoder.x_layers[-1]
        del last.visn_self_att, last.visn_inter, last.visn_output

    @classmethod
    def load(cls, options: TransformerOptions, feature_size: int) -> "Lxmert":
        checkpoint, config = PretrainedCheckpoint(options.weights), _read_config(options)
        require_feature_size(checkpoint, config.visual_feat_dim, feature_size)
        backbone, prefix = cls(options, config), _prefix(checkpoint)
        checkpoint.load_into(backbone, {name: prefix + name for name in backbone.state_dict()})
        return backbone

    @classmethod
    def load_tokenizer(cls, options: TransformerOptions) -> Tokenizer:
        return load_bert_tokenizer(options, _read_config(options), UNCASED)

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def encode_images(self, images: RegionBatch) -> ImageStates:
        states = self.encoder.visn_fc(images.features.float(), box_shares(images.boxes, images.sizes)[..., :4])
        for layer in self.encoder.r_layers:
            [states] = layer(states, _bias(images.mask))
        return ImageStates(states, images.mask, images)

    def read(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        regions, mask = images.states.index_select(0, texts.image_index), images.mask[texts.image_index]
        tokens = self.embeddings(None, torch.zeros_like(texts.ids), self.word_vectors(texts.ids))
        context = RefineContext(
            masked_mean(tokens, texts.word_index != NO_INDEX), masked_mean(regions, mask), texts, images
        )
        for layer in self.encoder.layer:
            [tokens] = layer(tokens, _bias(texts.mask))
        *layers, last = self.encoder.x_layers
        for layer in layers:
            tokens, regions = layer(tokens, _bias(texts.mask), regions, _bias(mask))

        rows = nn.functional.pad(texts.asked, (1, 0))  # [CLS] first.
        adjust = (lambda log: refine(Site("regions"), log, mask, context)) if refine else None
        tokens, attention = _look(last.visual_attention, tokens, regions, mask, rows, adjust)
        states = last.lang_self_att(tokens, _bias(texts.mask))[0].take_along_dim(rows[..., None], dim=1)
        states = last.lang_output(last.lang_inter(states), states)
        return BackboneOutput(states[:, 0], states[:, 1:], context.question, context.image, attention.mean(1))

    def pretrained_heads(self) -> PretrainedHeads:
        checkpoint = PretrainedCheckpoint(self.options.weights)
        prefix = _prefix(checkpoint)
        itm = load_match_head(checkpoint, f"{prefix}pooler.dense", "cls.seq_relationship", MATCH_CLASS)
        return PretrainedHeads(load_word_head(checkpoint, self.config, f"{prefix}embeddings."), itm)


def _look(
    layer: Any, tokens: Tensor, regions: Tensor, mask: Tensor, rows: Tensor, adjust: Adjust | None
) -> tuple[Tensor, Tensor]:
    """The tokens' last look at the regions, spelled out so that the attention [N, E, Q, R] of `rows` can change."""
    parts = layer.att.query(tokens), layer.att.key(regions), layer.att.value(regions)
    query, key, value = (part.unflatten(-1, (layer.att.num_attention_heads, -1)).transpose(1, 2) for part in parts)
    log_attention = log_attention_of(query, key, mask)
    index = rows[:, None, :, None].expand(-1, key.shape[1], -1, key.shape[2])
    asked = log_attention.gather(2, index)
    if adjust:
        asked = adjust(asked).masked_fill(~mask[:, None, None], torch.finfo(asked.dtype).min)
        log_attention = log_attention.scatter(2, index, asked)
    attended = layer.att.dropout(log_attention.exp()).to(value.dtype) @ value
    return layer.output(attended.transpose(1, 2).flatten(2), tokens), asked.exp()
