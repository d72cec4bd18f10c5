"""MMF's ViT is built of blocks and helpers that transformers has since removed. Their weights keep their names."""

from types import SimpleNamespace
from typing import Any

import torch
from mmf.modules import vit as upstream
from omegaconf import OmegaConf
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.bert.modeling_bert import BertSelfAttention

from mmf_dpt.mmf_compat.old_bert import finish_when_built


class Dense(nn.Module):
    """A projection, and then `after`. With `adds` it also closes a residual connection."""

    def __init__(self, inputs: int, outputs: int, after: nn.Module, adds: bool = False) -> None:
        super().__init__()
        self.dense, self.after, self.adds = nn.Linear(inputs, outputs), after, adds

    def forward(self, states: Tensor, residual: Tensor | None = None) -> Tensor:
        states = self.after(self.dense(states))
        return states + residual if self.adds and residual is not None else states


def _build_attention(self: Any, config: Any) -> None:
    nn.Module.__init__(self)
    config.is_decoder = False
    self.attention = BertSelfAttention(config)
    self.output = Dense(config.hidden_size, config.hidden_size, nn.Dropout(config.hidden_dropout_prob))


def _intermediate(config: Any) -> Dense:
    return Dense(config.hidden_size, config.intermediate_size, ACT2FN[config.hidden_act])


def _output(config: Any) -> Dense:
    return Dense(config.intermediate_size, config.hidden_size, nn.Dropout(config.hidden_dropout_prob), adds=True)


def _additive_mask(model: Any, mask: Tensor, *_: object) -> Tensor:
    return (1 - mask[:, None, None].to(model.dtype)) * torch.finfo(torch.float16).min


def restore() -> None:
    removed = {"ViTIntermediate": _intermediate, "ViTOutput": _output, "BaseModelOutput": BaseModelOutput}
    upstream.vit = SimpleNamespace(**{**vars(upstream.vit), **removed})
    upstream.ViTAttention.__init__ = _build_attention
    upstream.ViTModel.get_head_mask = lambda *_: None
    upstream.ViTModel.get_extended_attention_mask = _additive_mask
    finish_when_built(upstream.ViTModel)
    # transformers refuses omegaconf's lists in a config.
    from_config = upstream.ViTModel.from_config
    upstream.ViTModel.from_config = staticmethod(lambda config: from_config(_Plain(OmegaConf.to_object(config))))  # type: ignore[arg-type]


class _Plain(dict[str, Any]):
    __getattr__ = dict.__getitem__
