"""From named scores to one answer. Shape letters: B questions, K candidates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

import torch
from torch import Tensor

from mmf_dpt.dpt.scores import P1, P2, Candidates


@dataclass(frozen=True)
class Combiner:
    """Equation 12: the answer is the candidate with the best p1 + p2. Any other score is added with its weight."""

    weights: Mapping[str, float] = field(default_factory=dict)  # Of the other scores.

    def totals(self, candidates: Candidates) -> Tensor:
        """[B, K], in fp32. A score that was not computed adds nothing."""
        scores = candidates.scores
        p1 = scores[P1].probabilities
        p2 = scores[P2].probabilities if P2 in scores else torch.zeros_like(p1)
        others = sum(weight * scores[name].probabilities for name, weight in self.weights.items())
        return p1 + others + p2  # p2 comes last, so that pruning's bound rounds as this sum does.

    def choose(self, candidates: Candidates) -> Tensor:
        """The answers' labels [B]. A tie goes to the candidate with the higher p1."""
        best = self.totals(candidates).masked_fill(~candidates.is_allowed, -inf).argmax(1, keepdim=True)
        return candidates.labels.gather(1, best).squeeze(1)
