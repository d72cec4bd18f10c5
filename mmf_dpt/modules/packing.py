"""Sequences without their padding.

Shape letters: N sequences, S positions, M real tokens, L the longest sequence's length, Q positions selected,
E heads, F size of a head.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.modules.attention import attention

# What the variable-length kernel takes.
HALF_PRECISIONS = (torch.bfloat16, torch.float16)
HEAD_SIZES = range(8, 257, 8)
AMPERE = (8, 0)  # The least compute capability.


class _GaplessLayout(NamedTuple):
    """A padded layout [N, L] in which each sequence's real tokens come first."""

    mask: Tensor  # [N, L]
    token_indices: Tensor  # [N * L]: the packed token at each position.
    real_indices: Tensor  # [M]: the position of each packed token.


class Packing:
    """Moves between a padded layout [N, S, ...], whose `mask` may have gaps, and its real tokens [M, ...]."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self._lengths = mask.sum(1)
        # The one wait for the device in a pass: these two are sizes of tensors.
        self._total, self._longest = torch.stack([self._lengths.sum(), self._lengths.max()]).tolist()
        self._real_indices = self._flat_indices(mask)
        # [N + 1]: where each sequence starts among the packed tokens, and then M.
        self._starts = F.pad(self._lengths.cumsum(0, dtype=torch.int32), (1, 0))

    def pack(self, padded: Tensor) -> Tensor:
        """[N, S, ...] -> [M, ...]."""
        return padded.flatten(0, 1).index_select(0, self._real_indices)

    def unpack(self, packed: Tensor) -> Tensor:
        """[M, ...] -> [N, S, ...], with zeros as padding."""
        padded = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        padded.index_copy_(0, self._real_indices, packed)
        return padded.unflatten(0, self.mask.shape)

    def places(self) -> Tensor:
        """[N, S]: each position's packed token. Padding has that of some real position."""
        return (self.mask.flatten().cumsum(0) - 1).clamp(min=0).view_as(self.mask)

    def select(self, packed: Tensor, positions: Tensor) -> Tensor:
        """The tokens [N, Q, ...] at real `positions` [N, Q] of the padded layout."""
        offsets = self.mask.cumsum(1).gather(1, positions) - 1
        indices = self._starts[:-1, None] + offsets
        return packed.index_select(0, indices.flatten()).unflatten(0, positions.shape)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout_rate: float) -> Tensor:
        """Attention of each token over its own sequence. The inputs and the result are [M, E, F]."""
        if has_variable_length_kernel(query) and hasattr(torch.ops.aten, "_flash_attention_forward"):
            return self._flash_attention(query, key, value, dropout_rate)
        layout = self._gapless_layout
        query, key, value = (self._pad_heads_first(packed) for packed in (query, key, value))
        attended = attention(query, key, value, layout.mask[:, None, None], dropout_rate)
        return attended.transpose(1, 2).flatten(0, 1).index_select(0, layout.real_indices)

    def _flash_attention(self, query: Tensor, key: Tensor, value: Tensor, dropout_rate: float) -> Tensor:
        """Attention with no padding. torch's varlen_attn calls the same operator, but offers no dropout."""
        starts = self._starts  # Of the queries, and of the keys too.
        longest = self._longest
        is_causal = return_debug_mask = False
        outputs = torch.ops.aten._flash_attention_forward(
            query, key, value, starts, starts, longest, longest, dropout_rate, is_causal, return_debug_mask
        )
        return outputs[0]

    def _pad_heads_first(self, packed: Tensor) -> Tensor:
        """[M, E, F] -> [N, E, L, F]."""
        layout = self._gapless_layout
        padded = packed.index_select(0, layout.token_indices).unflatten(0, layout.mask.shape)
        return padded.transpose(1, 2)

    @cached_property
    def _gapless_layout(self) -> _GaplessLayout:
        """Its padding repeats a sequence's last token, which is cheaper than zeros and as well masked."""
        positions = torch.arange(self._longest, device=self.mask.device)
        mask = positions < self._lengths[:, None]
        first_tokens = self._starts[:-1, None]
        last_tokens = self._starts[1:, None] - 1
        token_indices = (first_tokens + positions).minimum(last_tokens).clamp(min=0)
        return _GaplessLayout(mask, token_indices.flatten(), self._flat_indices(mask))

    def _flat_indices(self, mask: Tensor) -> Tensor:
        """The indices [M] of the real tokens in a flattened `mask`."""
        return mask.flatten().nonzero_static(size=self._total).squeeze(1)


def has_variable_length_kernel(query: Tensor) -> bool:
    """Whether FlashAttention can take `query` [M, E, F] without padding."""
    if not (query.is_cuda and query.dtype in HALF_PRECISIONS and query.shape[-1] in HEAD_SIZES):
        return False
    return torch.backends.cuda.flash_sdp_enabled() and torch.cuda.get_device_capability(query.device) >= AMPERE
