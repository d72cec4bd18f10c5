"""Sequences without their padding.

Shape letters: N sequences, S positions, M real tokens, E heads, F size of a head.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.modules.dropout import dropout

# What the variable-length kernel takes.
HALF_PRECISIONS, AMPERE, HEAD_SIZES = (torch.bfloat16, torch.float16), (8, 0), range(8, 257, 8)


class Packing:
    """Moves between a padded layout [N, S, ...], whose `mask` may have gaps, and its real tokens [M, ...]."""

    def __init__(self, mask: Tensor) -> None:
        self.mask, self._lengths = mask, mask.sum(1)
        # The one wait for the device in a pass: these two are sizes of tensors.
        self._total, self._longest = torch.stack([self._lengths.sum(), self._lengths.max()]).tolist()
        self._real = self._places(mask)
        self._starts = F.pad(self._lengths.cumsum(0, dtype=torch.int32), (1, 0))

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._real)

    def unpack(self, packed: Tensor) -> Tensor:
        padded = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        return padded.index_copy_(0, self._real, packed).unflatten(0, self.mask.shape)

    def select(self, packed: Tensor, positions: Tensor) -> Tensor:
        """The tokens [N, Q, ...] at real `positions` [N, Q] of the padded layout."""
        places = self._starts[:-1, None] + self.mask.cumsum(1).gather(1, positions) - 1
        return packed.index_select(0, places.flatten()).unflatten(0, positions.shape)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout_rate: float) -> Tensor:
        """Each token attends to its own sequence. All are [M, E, F]."""
        if has_variable_length_kernel(query):  # torch's varlen_attn calls the same operator, but offers no dropout.
            sizes = self._starts, self._starts, self._longest, self._longest
            return torch.ops.aten._flash_attention_forward(query, key, value, *sizes, dropout_rate, False, False)[0]
        mask, sources, real = self._closed_up
        query, key, value = (
            x.index_select(0, sources).unflatten(0, mask.shape).transpose(1, 2) for x in (query, key, value)
        )
        # On a CPU torch's fused kernel takes twice as long as this in half precision, and its gradient three times.
        if query.is_cpu and (query.requires_grad or query.dtype in HALF_PRECISIONS):
            bias = ~mask[:, None, None] * query.new_tensor(torch.finfo(query.dtype).min / 2)
            scores = ((query * query.shape[-1] ** -0.5) @ key.mT).add_(bias)
            attended = dropout(scores.softmax(-1), dropout_rate) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value, mask[:, None, None], dropout_rate)
        return attended.transpose(1, 2).flatten(0, 1).index_select(0, real)

    @cached_property
    def _closed_up(self) -> tuple[Tensor, Tensor, Tensor]:
        """A layout without gaps: its mask, the token for each position, and its real positions.

        Padding repeats a sequence's last token, which is cheaper than zeros and as well masked.
        """
        positions = torch.arange(self._longest, device=self.mask.device)
        sources = (self._starts[:-1, None] + positions).minimum(self._starts[1:, None] - 1).clamp(min=0)
        return (mask := positions < self._lengths[:, None]), sources.flatten(), self._places(mask)

    def _places(self, mask: Tensor) -> Tensor:
        return mask.flatten().nonzero_static(size=self._total).squeeze(1)


def has_variable_length_kernel(query: Tensor) -> bool:
    suits = query.is_cuda and query.dtype in HALF_PRECISIONS and query.shape[-1] in HEAD_SIZES
    return (
        suits and torch.backends.cuda.flash_sdp_enabled() and torch.cuda.get_device_capability(query.device) >= AMPERE
    )
