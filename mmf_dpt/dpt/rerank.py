"""Choosing candidates, and choosing among them. Shape letters: B questions, C answers, K candidates."""

from collections.abc import Callable

import torch
from torch import Tensor

# A logit whose probability is 0, and which still gives a finite loss. It is the p2 of a candidate that had no pass.
NEVER = -1e4

# The matching scores [N] of N pairs of a question's index and an answer.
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


def match_all(candidates: Tensor, match: Match) -> Tensor:
    """The matching scores [B, K]."""
    questions = torch.arange(len(candidates), device=candidates.device)[:, None].expand_as(candidates)
    return match(questions.flatten(), candidates.flatten()).view_as(candidates)


def worth_verifying(mlm_logits: Tensor, candidates: Tensor, floor: float) -> Tensor:
    """[B, K]: true for the allowed candidates whose p1 is at least `floor` times the best, unless the best is alone."""
    is_allowed = mlm_logits.gather(1, candidates) > NEVER
    if not floor:
        return is_allowed
    p1 = mlm_logits.float().softmax(1).gather(1, candidates)
    survives = is_allowed & (p1 >= floor * p1[:, :1])
    return survives & (survives.sum(1, keepdim=True) > 1)


def match_survivors(mlm_logits: Tensor, candidates: Tensor, match: Match, floor: float) -> Tensor:
    """The matching scores [B, K] of the candidates `worth_verifying`, and NEVER for the others."""
    logits = torch.full_like(candidates, NEVER, dtype=torch.float32)
    questions, ranks = worth_verifying(mlm_logits, candidates, floor).nonzero(as_tuple=True)
    if len(questions):
        logits[questions, ranks] = match(questions, candidates[questions, ranks]).float()
    return logits


def match_contenders(mlm_logits: Tensor, candidates: Tensor, match: Match, floor: float = 0.0) -> Tensor:
    """As `match_survivors`, with no pass for a candidate that cannot win. `rerank` gives the same answers.

    p2 is at most 1, so p1 + 1 bounds a score, rounding included. A candidate that could only tie would lose.
    """
    p1 = mlm_logits.float().softmax(1).gather(1, candidates)
    survives = worth_verifying(mlm_logits, candidates, floor)
    logits = torch.full_like(p1, NEVER)
    best = torch.zeros_like(p1[:, 0])
    for rank in range(candidates.shape[1]):
        questions = (survives[:, rank] & (p1[:, rank] + 1 > best)).nonzero().squeeze(1)
        if not len(questions):
            break
        logits[questions, rank] = match(questions, candidates[questions, rank]).float()
        best = best.maximum(p1[:, rank] + logits[:, rank].sigmoid())
    return logits


def rerank(mlm_logits: Tensor, candidates: Tensor, itm_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 12. Returns the scores [B, C], p1 + p2 for a candidate and p1 otherwise, and the answers [B].

    A tie goes to the candidate that comes first, which is the one that MLM ranked higher.
    """
    scores = mlm_logits.float().softmax(1).scatter_add(1, candidates, itm_logits.float().sigmoid())
    best = scores.gather(1, candidates).argmax(1, keepdim=True)
    return scores, candidates.gather(1, best).squeeze(1)
