"""Dropout. torch's draws a number for each value, which on a CPU takes a tenth of a transformer's training."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU each draw of 64 bits decides four values, so `rate` is rounded to a multiple of 2^-16.

    The bits are numpy's, which come faster. torch's generator seeds them, so its state alone still decides.
    """
    if torch.compiler.is_compiling() or not (values.is_cpu and 0 < (dropped := round(rate * LEVELS)) < LEVELS):
        return nn.functional.dropout(values, rate)
    draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-values.numel() // 4))
    kept = torch.from_numpy(draws.view(np.int16))[: values.numel()].ge_(dropped - LEVELS // 2)
    return values * kept.to(values.dtype).mul_(LEVELS / (LEVELS - dropped)).view(values.shape)


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values
