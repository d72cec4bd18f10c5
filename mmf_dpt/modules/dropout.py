"""Dropout. torch's draws a number for each value, which on a CPU takes a tenth of a transformer's training."""

from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

# The values that 16 random bits can take.
LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """`values` with a share `rate` of them set to zero, and the rest scaled to keep the mean.

    On a CPU each draw of 64 bits decides four values, so `rate` is rounded to a multiple of 2^-16.
    The bits are numpy's, which come faster. torch's generator seeds them, so its state alone still decides.
    """
    if torch.compiler.is_compiling() or not values.is_cpu:
        return nn.functional.dropout(values, rate)
    dropped_levels = round(rate * LEVELS)
    if not 0 < dropped_levels < LEVELS:
        return nn.functional.dropout(values, rate)
    seed = int(torch.randint(2**62, ()))
    random_bits = np.random.SFC64(seed).random_raw(ceil(values.numel() / 4))
    draws = torch.from_numpy(random_bits.view(np.int16))[: values.numel()]  # Uniform from -LEVELS / 2 on.
    is_kept = draws.ge_(dropped_levels - LEVELS // 2)
    factors = is_kept.to(values.dtype).mul_(LEVELS / (LEVELS - dropped_levels))
    return values * factors.view(values.shape)


class Dropout(nn.Dropout):
    """`nn.Dropout`, by the function above."""

    def forward(self, values: Tensor) -> Tensor:
        """Drop values in training only. The shape stays."""
        return dropout(values, self.p) if self.training else values
