"""Padding, masks and boxes. Shape letters: N sequences, S positions, H hidden size, B images, R regions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

# In an index tensor: this position belongs to nothing.
NO_INDEX = -1

Self = TypeVar("Self", bound="TensorGroup")


@dataclass(frozen=True)
class TensorGroup:
    """A dataclass whose tensors, and groups of them, move between devices together."""

    def to(self: Self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """A copy on `device`."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self: Self) -> Self:
        """A copy in pinned memory, as torch's DataLoader asks for."""
        return self._map(Tensor.pin_memory)

    def _map(self: Self, function: Callable[[Tensor], Tensor]) -> Self:
        changes: dict[str, object] = {}
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                changes[name] = function(value)
            elif isinstance(value, TensorGroup):
                changes[name] = value._map(function)
        return replace(self, **changes)


def pad_rows(rows: Sequence[Sequence[int]], fill: int = 0) -> Tensor:
    """Lists of integers as one tensor [N, longest]."""
    longest = max(len(row) for row in rows)
    padded = np.full((len(rows), longest), fill, np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(padded)


def length_mask(lengths: Tensor, width: int) -> Tensor:
    """The mask [N, width] that is true for the first `lengths` [N] positions."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    """The mean [N, H] of the `states` [N, S, H] that `mask` [N, S] marks; zero where it marks none."""
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def box_shares(boxes: Tensor, sizes: Tensor) -> Tensor:
    """x1, y1, x2, y2, width and height [B, R, 6] of pixel `boxes`, as shares of the images' `sizes` [B, 2]."""
    corners = boxes / sizes.repeat(1, 2)[:, None]
    return torch.cat([corners, corners[..., 2:] - corners[..., :2]], dim=-1)


def box_and_area(boxes: Tensor, sizes: Tensor) -> Tensor:
    """`box_shares`, and the area as a share of the image's: [B, R, 7]."""
    shares = box_shares(boxes, sizes)
    area = shares[..., 4:].prod(-1, keepdim=True)
    return torch.cat([shares, area], dim=-1)


def grid_boxes(rows: int, columns: int, sizes: Tensor) -> Tensor:
    """The pixel boxes [B, rows x columns, 4] of a grid over images of `sizes` [B, 2], row by row."""
    cell = torch.arange(rows * columns, device=sizes.device)
    row = cell // columns
    column = cell % columns
    shares = torch.stack([column / columns, row / rows, (column + 1) / columns, (row + 1) / rows], dim=1)
    return shares * sizes.repeat(1, 2)[:, None]
