"""Which answers become candidates, and which of those are verified. Shape letters: B questions, K candidates."""

from collections.abc import Callable

import torch
from torch import Tensor

from mmf_dpt.dpt.scores import P1, Candidates, Scored

# The log-odds [N] of p2, for N pairs of a question's index and an answer.
Match = Callable[[Tensor, Tensor], Tensor]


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


def worth_verifying(candidates: Candidates, floor: float) -> Tensor:
    """[B, K]: true for the allowed candidates whose p1 is at least `floor` times the best, unless the best is alone."""
    if not floor:
        return candidates.is_allowed
    p1 = candidates.scores[P1].probabilities
    survives = candidates.is_allowed & (p1 >= floor * p1[:, :1])
    return survives & (survives.sum(1, keepdim=True) > 1)


def verify(labels: Tensor, mask: Tensor, match: Match) -> Scored:
    """p2 of the candidates `labels` [B, K] that `mask` marks."""
    log_odds = torch.zeros_like(labels, dtype=torch.float32)
    questions, ranks = mask.nonzero(as_tuple=True)
    if len(questions):
        log_odds = log_odds.index_put((questions, ranks), match(questions, labels[questions, ranks]).float())
    return Scored.of_log_odds(log_odds, mask)


def verify_contenders(labels: Tensor, mask: Tensor, match: Match, totals: Tensor) -> Scored:
    """As `verify`, with no pass for a candidate that cannot win, given its `totals` [B, K] without p2.

    p2 is at most 1, so a total + 1 bounds the final one, rounding included. A candidate that could only tie would lose.
    """
    log_odds = torch.zeros_like(totals)
    is_verified = torch.zeros_like(mask)
    best = torch.zeros_like(totals[:, :1])
    for rank in range(labels.shape[1]):
        can_win = mask & (totals + 1 > best)
        questions = can_win[:, rank].nonzero().squeeze(1)
        if len(questions):
            log_odds[questions, rank] = match(questions, labels[questions, rank]).float()
            is_verified[:, rank] = can_win[:, rank]
            p2 = log_odds[:, rank].sigmoid() * is_verified[:, rank]
            best = best.maximum((totals[:, rank] + p2)[:, None])
        elif not can_win[:, rank:].any():
            break
    return Scored.of_log_odds(log_odds, is_verified)
