"""The blocks and helpers of MMF's ViT that transformers has since removed. Their weights keep their names."""

from types import SimpleNamespace
from typing import Any, cast

import torch
from mmf.modules import vit as upstream
from omegaconf import DictConfig, OmegaConf
from torch import Tensor, nn
from transformers import PreTrainedModel, ViTConfig
from transformers.activations import ACT2FN
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.bert.modeling_bert import BertSelfAttention

from mmf_dpt.mmf_compat.old_bert import ensure_post_init


class Dense(nn.Module):
    """A linear layer, and then the module `after`. With `adds_residual` it also closes a residual connection."""

    def __init__(self, input_size: int, output_size: int, after: nn.Module, adds_residual: bool = False) -> None:
        super().__init__()
        self.dense = nn.Linear(input_size, output_size)
        self.after = after
        self.adds_residual = adds_residual

    def forward(self, states: Tensor, residual: Tensor | None = None) -> Tensor:
        """[..., input_size] -> [..., output_size]."""
        states = self.after(self.dense(states))
        if self.adds_residual and residual is not None:
            return states + residual
        return states


class _AttributeDict(dict[str, Any]):
    """A dict whose items can also be read as attributes, as a config's can."""

    __getattr__ = dict.__getitem__


def _init_attention(self: nn.Module, config: ViTConfig) -> None:
    nn.Module.__init__(self)
    config.is_decoder = False
    self.attention = BertSelfAttention(config)
    self.output = Dense(config.hidden_size, config.hidden_size, nn.Dropout(config.hidden_dropout_prob))


def _build_intermediate(config: ViTConfig) -> Dense:
    return Dense(config.hidden_size, config.intermediate_size, ACT2FN[config.hidden_act])


def _build_output(config: ViTConfig) -> Dense:
    dropout = nn.Dropout(config.hidden_dropout_prob)
    return Dense(config.intermediate_size, config.hidden_size, dropout, adds_residual=True)


def _additive_mask(model: PreTrainedModel, mask: Tensor, *_: object) -> Tensor:
    return (1 - mask[:, None, None].to(model.dtype)) * torch.finfo(torch.float16).min


def restore() -> None:
    """Give MMF's ViT back what transformers has removed."""
    patched_vit = SimpleNamespace(**vars(upstream.vit))  # A copy of transformers' module, which only MMF sees.
    patched_vit.ViTIntermediate = _build_intermediate
    patched_vit.ViTOutput = _build_output
    patched_vit.BaseModelOutput = BaseModelOutput
    upstream.vit = patched_vit
    upstream.ViTAttention.__init__ = _init_attention
    upstream.ViTModel.get_head_mask = lambda *_: None
    upstream.ViTModel.get_extended_attention_mask = _additive_mask
    ensure_post_init(upstream.ViTModel)

    upstream_from_config = upstream.ViTModel.from_config

    def from_config(config: DictConfig) -> object:
        """Build from plain values: transformers refuses omegaconf's lists in a config."""
        values = cast(dict[str, Any], OmegaConf.to_object(config))
        return upstream_from_config(_AttributeDict(values))

    upstream.ViTModel.from_config = staticmethod(from_config)
