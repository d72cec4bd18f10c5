"""Dropout. torch's draws a number for each value, which on a CPU takes a tenth of a transformer's training."""

import torch
from torch import Tensor, nn

LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU each draw of 64 bits decides four values, so `rate` is rounded to a multiple of 2^-16."""
    if not (values.is_cpu and 0 < (dropped := round(rate * LEVELS)) < LEVELS):
        return nn.functional.dropout(values, rate)
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: values.numel()].ge_(dropped - LEVELS // 2)
    return values * kept.to(values.dtype).mul_(LEVELS / (LEVELS - dropped)).view(values.shape)


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values
