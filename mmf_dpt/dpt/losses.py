"""The two terms of equation 11.

`targets` [B, C] holds each answer's soft score: one-hot for GQA, soft for VQA, and all zero where no true answer is
listed. Shape letters: B questions, C answers, K candidates.
"""

from torch import Tensor
from torch.nn import functional as F


def mlm_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Equations 3 and 4, for answer scores [B, C]."""
    return F.cross_entropy(logits.float(), _padded(targets, logits))


def bce_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The binary cross-entropy that UpDn and BAN use on VQA: each answer is right or not on its own."""
    return F.binary_cross_entropy_with_logits(logits.float(), _padded(targets, logits), reduction="sum") / len(logits)


def itm_loss(logits: Tensor, candidates: Tensor, targets: Tensor, mask: Tensor | None = None) -> Tensor:
    """Equations 8 to 10, for the matching scores [B, K] of `candidates` [B, K].

    One beyond the list counts as wrong, and one outside `mask` adds nothing.
    """
    is_right = F.pad(targets, (0, 1)).gather(1, candidates.clamp(max=targets.shape[1]))
    return F.binary_cross_entropy_with_logits(logits.float(), is_right, None if mask is None else mask.float())


def _padded(targets: Tensor, logits: Tensor) -> Tensor:
    """The targets, with a zero for any of the `logits` beyond the list."""
    return F.pad(targets, (0, logits.shape[1] - targets.shape[1]))
