"""Choosing candidates, and choosing among them. Shape letters: B questions, C answers, K candidates."""

import torch
from torch import Tensor


def top_candidates(logits: Tensor, count: int) -> Tensor:
    """The best answers [B, K] by their MLM scores [B, C], best first."""
    return logits.topk(min(count, logits.shape[1]), dim=1).indices


def sample_candidates(candidates: Tensor, count: int, draw: Tensor) -> Tensor:
    """Take `count` of each question's candidates at even steps from a start set by `draw` [B], in [0, 1).

    Every rank is equally likely to be taken, so the sample's mean loss is an unbiased estimate of equation 10.
    """
    total = candidates.shape[1]
    if count >= total:
        return candidates
    start = (draw[:, None] * total).long()
    steps = torch.arange(count, device=candidates.device) * total // count
    return candidates.gather(1, (start + steps) % total)


def rerank(mlm_logits: Tensor, candidates: Tensor, itm_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 12. Returns the scores [B, C], p1 + p2 for a candidate and p1 otherwise, and the answers [B].

    A tie goes to the candidate that comes first, which is the one that MLM ranked higher.
    """
    scores = mlm_logits.float().softmax(1).scatter_add(1, candidates, itm_logits.float().sigmoid())
    best = scores.gather(1, candidates).argmax(1, keepdim=True)
    return scores, candidates.gather(1, best).squeeze(1)
