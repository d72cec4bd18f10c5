"""The attention that a chat model's layers call in place of transformers' own.

Shape letters: S tokens of a prefix, Q new tokens, A tokens that those attend to, h heads, d their size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from mmf_dpt.modules.attention import attention
from mmf_dpt.modules.shared_attention import KeysValues

TREE_ATTENTION = "mmf_dpt_tree"
TOWER_ATTENTION = "mmf_dpt_tower"


@dataclass(frozen=True)
class Block:
    """Q new tokens that stand together, and the A tokens that any of them attends to: the prefix's, and then texts'."""

    places: Tensor  # [A - S]: among the texts' tokens
    visible: Tensor  # [Q, A]
    distances: Tensor  # [Q, A]: along the path

    def mask(self, sliding_window: int | None) -> Tensor:
        """[Q, A]: what each new token attends to."""
        return self.visible if sliding_window is None else self.visible & (self.distances < sliding_window)


@dataclass(frozen=True)
class Growth:
    """The `blocks` of new tokens that one pass adds after one prefix, with each layer's keys and values."""

    blocks: Sequence[Block]
    prefix_memory: Mapping[int, KeysValues]
    earlier_memory: Mapping[int, KeysValues]  # Of the texts' tokens before the pass.
    memory: dict[int, KeysValues] = field(default_factory=dict)  # And after it.

    @property
    def sizes(self) -> list[int]:
        return [len(block.visible) for block in self.blocks]


def _tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    prefix_memory: dict[int, KeysValues] | None = None,
    growths: Sequence[Growth] = (),
    **settings: Any,
) -> tuple[Tensor, None]:
    """transformers' own attention, which fills a `prefix_memory`; or else that of each of the `growths`.

    A memory keeps its first entry, as gradient checkpointing runs a layer again.
    """
    layer: Any = module.layer_idx
    if prefix_memory is not None:
        prefix_memory.setdefault(layer, KeysValues(key, value))
    if not growths:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **settings)
    sizes = [sum(growth.sizes) for growth in growths]
    parts = (tensor.split(sizes, dim=2) for tensor in (_scaled(query, settings), key, value))
    contexts = []
    for growth, queries, keys, values in zip(growths, *parts, strict=True):
        memory = KeysValues(keys, values)
        if earlier := growth.earlier_memory.get(layer):
            memory = earlier.followed_by(memory)
        growth.memory.setdefault(layer, memory)
        for block, block_queries in zip(growth.blocks, queries.split(growth.sizes, dim=2), strict=True):
            seen = growth.prefix_memory[layer].followed_by(memory.at(block.places))
            mask = block.mask(settings.get("sliding_window"))
            contexts.append(_grouped_attention(block_queries, seen, mask, settings.get("dropout", 0.0)))
    return torch.cat(contexts, dim=2).transpose(1, 2).contiguous(), None


def _grouped_attention(queries: Tensor, memory: KeysValues, mask: Tensor, dropout: float) -> Tensor:
    """[1, h, Q, d]. The heads that share their keys and values are taken as one long head, so those are not copied."""
    _, heads, length, size = queries.shape
    groups = memory.keys.shape[1]
    long_heads = queries.reshape(1, groups, -1, size).to(memory.values.dtype)
    keys = memory.keys.to(memory.values.dtype)
    context = attention(long_heads, keys, memory.values, mask.repeat(heads // groups, 1)[None, None], dropout)
    return context.reshape(1, heads, length, -1)


def _tower_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **settings: Any
) -> tuple[Tensor, None]:
    """For patches that all attend to each other, ours, which is the faster on some CPUs. Else transformers' own."""
    is_causal = settings.get("is_causal", getattr(module, "is_causal", True))
    has_bias = attention_mask is not None or settings.get("position_bias") is not None
    if has_bias or is_causal or is_causal is None or key.shape[1] != query.shape[1] or query.dtype != value.dtype:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **settings)
    return attention(_scaled(query, settings), key, value).transpose(1, 2).contiguous(), None


def _scaled(query: Tensor, settings: Mapping[str, Any]) -> Tensor:
    """For a layer whose logits are not scaled by the usual root of d."""
    usual = query.shape[-1] ** -0.5
    scaling = settings.get("scaling") or usual
    return query if scaling == usual else query * (scaling / usual)


for name, function in {TREE_ATTENTION: _tree_attention, TOWER_ATTENTION: _tower_attention}.items():
    AttentionInterface.register(name, function)
    AttentionMaskInterface.register(name, AttentionMaskInterface()["sdpa"])
