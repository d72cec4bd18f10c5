"""Attention through transformers' BERT-like modules, with keys and values that many texts share.

Shape letters: N texts, T queries, B sources (images or questions), S keys, H hidden size, h heads, d = H / h.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class KeysValues:
    """What one attention layer reads of B sources."""

    keys: Tensor  # [B, h, S, d]
    values: Tensor  # [B, h, S, d]

    @classmethod
    def of(cls, key: nn.Module, value: nn.Module, states: Tensor, heads: int) -> "KeysValues":
        """The projections of `states` [B, S, H]."""
        return cls(split_heads(key(states), heads), split_heads(value(states), heads))

    def select(self, sources: Tensor) -> "KeysValues":
        """A copy for each of `sources` [N]."""
        return KeysValues(self.keys.index_select(0, sources), self.values.index_select(0, sources))

    def starting_with(self, earlier: "KeysValues", is_earlier: Tensor) -> "KeysValues":
        """With the keys and values of `earlier`, which may have another length, where `is_earlier` [B, S] is true."""
        to_same_length = (0, 0, 0, self.keys.shape[2] - earlier.keys.shape[2])
        is_earlier = is_earlier[:, None, :, None]
        keys = torch.where(is_earlier, F.pad(earlier.keys, to_same_length), self.keys)
        values = torch.where(is_earlier, F.pad(earlier.values, to_same_length), self.values)
        return KeysValues(keys, values)

    def followed_by(self, later: "KeysValues") -> "KeysValues":
        return KeysValues(torch.cat([self.keys, later.keys], dim=2), torch.cat([self.values, later.values], dim=2))


def split_heads(states: Tensor, heads: int) -> Tensor:
    """[N, T, H] as [N, h, T, d]."""
    return states.unflatten(-1, (heads, -1)).transpose(1, 2)


def join_heads(states: Tensor) -> Tensor:
    """[N, h, T, d] as [N, T, H]."""
    return states.transpose(1, 2).flatten(2)


def attend(queries: Tensor, memory: KeysValues, mask: Tensor | None = None) -> Tensor:
    """The context [N, T, H] of `queries` [N, h, T, d], each text on a source of its own."""
    return join_heads(_attention(queries, memory.keys, memory.values, mask))


def _attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Scaled dot-product attention. On a CPU in bf16, torch's fused kernel is several times slower than its steps."""
    if queries.device.type != "cpu" or queries.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(queries, keys, values, mask)
    logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    if mask is not None:
        logits = logits.masked_fill(~mask, torch.finfo(logits.dtype).min)
    return logits.softmax(-1) @ values


class SharedSources:
    """Attention of N texts to the sources that `source_index` [N] names, with no copy of a source's keys and values.

    The queries of all texts on one source are taken as one long text.
    """

    def __init__(self, source_index: Tensor) -> None:
        self._order = source_index.argsort(stable=True)
        self._original_order = self._order.argsort()
        sources, counts = source_index.unique(return_counts=True)
        self._sources: list[int] = sources.tolist()
        self._counts: list[int] = counts.tolist()

    def attend(self, queries: Tensor, memory: KeysValues) -> Tensor:
        """The context [N, T, H] of `queries` [N, h, T, d]."""
        groups = zip(self._group(queries), self._each(memory.keys), self._each(memory.values), strict=True)
        contexts = [_attention(group, keys, values) for group, keys, values in groups]
        return join_heads(self._ungroup(contexts))

    def logits(self, queries: Tensor, memory: KeysValues) -> Tensor:
        """The first half of `attend`: the attention [N, h, T, S] before its softmax."""
        groups = zip(self._group(queries * queries.shape[-1] ** -0.5), self._each(memory.keys), strict=True)
        return self._ungroup([group @ keys.mT for group, keys in groups])

    def context(self, attention: Tensor, memory: KeysValues) -> Tensor:
        """The second half: the context [N, T, H] that `attention` [N, h, T, S] gives."""
        groups = zip(self._group(attention.to(memory.values.dtype)), self._each(memory.values), strict=True)
        return join_heads(self._ungroup([group @ values for group, values in groups]))

    def _each(self, tensor: Tensor) -> list[Tensor]:
        """The sources that are in use, each [1, h, S, d]."""
        sources = tensor.split(1)
        return [sources[source] for source in self._sources]

    def _group(self, tensor: Tensor) -> list[Tensor]:
        """[N, h, T, ...] as one [1, h, texts x T, ...] for each source."""
        groups = tensor.index_select(0, self._order).split(self._counts)
        return [group.transpose(0, 1).flatten(1, 2)[None] for group in groups]

    def _ungroup(self, groups: list[Tensor]) -> Tensor:
        counted = zip(groups, self._counts, strict=True)
        texts = [group[0].unflatten(1, (count, -1)).transpose(0, 1) for group, count in counted]
        return torch.cat(texts).index_select(0, self._original_order)
