"""Attention through transformers' BERT-like modules, with keys and values that many texts share.

Shape letters: N texts, T queries, B sources (images or questions), S keys, H hidden size, h heads, d = H / h.
"""

from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor, nn

from mmf_dpt.modules.attention import attention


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

    def at(self, places: Tensor) -> "KeysValues":
        """Those of each source's tokens at `places`."""
        return KeysValues(self.keys.index_select(2, places), self.values.index_select(2, places))

    def gather(self, places: Tensor) -> "KeysValues":
        """From one source of packed tokens, N sources whose tokens are those at `places` [N, S]."""
        heads = self.keys.shape[1]
        keys = join_heads(self.keys)[0].index_select(0, places.flatten()).unflatten(0, places.shape)
        values = join_heads(self.values)[0].index_select(0, places.flatten()).unflatten(0, places.shape)
        return KeysValues(split_heads(keys, heads), split_heads(values, heads))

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
    return join_heads(attention(queries, memory.keys, memory.values, mask))


class SourceSlots:
    """Attention of N single tokens to the sources that `source_index` [N] names, where each of the B has few.

    A source's tokens stand side by side as one padded text, so its keys and values are not copied.
    """

    def __init__(self, source_index: Tensor, sources: int) -> None:
        belongs = source_index[:, None] == torch.arange(sources, device=source_index.device)
        slots = belongs.cumsum(0).gather(1, source_index[:, None])[:, 0] - 1
        self._shape = (sources, int(slots.max()) + 1)
        self._places = source_index * self._shape[1] + slots

    def attend(self, queries: Tensor, memory: KeysValues, mask: Tensor) -> Tensor:
        """The context [N, H] of `queries` [N, H], on the keys that `mask` [B, S] marks."""
        padded = queries.new_zeros(prod(self._shape), queries.shape[1]).index_copy(0, self._places, queries)
        by_source = split_heads(padded.unflatten(0, self._shape), memory.keys.shape[1])
        return attend(by_source, memory, mask[:, None, None]).flatten(0, 1).index_select(0, self._places)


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
        contexts = [attention(group, keys, values) for group, keys, values in groups]
        return join_heads(self._ungroup(contexts))

    def logits(self, queries: Tensor, memory: KeysValues) -> Tensor:
        """The first half of `attend`: the attention [N, h, T, S] before its softmax."""
        groups = zip(self._group(queries * queries.shape[-1] ** -0.5), self._each(memory.keys), strict=True)
        return self._ungroup([group @ keys.mT for group, keys in groups])

    def context(self, weights: Tensor, memory: KeysValues) -> Tensor:
        """The second half: the context [N, T, H] that the attention's `weights` [N, h, T, S] give."""
        groups = zip(self._group(weights.to(memory.values.dtype)), self._each(memory.values), strict=True)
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
