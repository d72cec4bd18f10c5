"""The chance that a model's answer is right. Shape letters: B questions."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.dpt.model import DptOutput
from mmf_dpt.dpt.scores import P2, SMALLEST_PROBABILITY

# To calibrate on: different questions, and the different photos that they are on.
FEWEST_QUESTIONS = 20
FEWEST_PHOTOS = 5


@dataclass(frozen=True)
class Confidence:
    """Platt scaling: a logistic regression on the log-odds of the answer's p1 and p2.

    It was fitted to so many held-out `questions`. With none it is uncalibrated, and gives p1.
    An answer that `candidate_floor` left without a p2 has a second regression, on p1 alone.
    It holds for questions with their own choices, or for those without, only if it was fitted to some of that kind.
    """

    p1_weight: float = 1.0
    p2_weight: float = 0.0
    bias: float = 0.0
    questions: int = 0
    p1_alone_weight: float = 1.0
    p1_alone_bias: float = 0.0
    with_choices: int = 0  # Of those questions.

    @classmethod
    def fit(cls, evidence: NDArray[np.float64], soft_scores: NDArray[np.float64]) -> "Confidence":
        """From the answers' `evidence` [B, 4] and scores [B]."""
        has_p2 = evidence[:, 2] == 0
        p1_weight, p2_weight, bias = _logistic_regression(evidence[has_p2, :2], soft_scores[has_p2])
        p1_alone_weight, p1_alone_bias = _logistic_regression(evidence[:, :1], soft_scores)
        return cls(p1_weight, p2_weight, bias, len(evidence), p1_alone_weight, p1_alone_bias, int(evidence[:, 3].sum()))

    @property
    def is_calibrated(self) -> bool:
        return self.questions > 0

    def covers(self, evidence: Tensor) -> Tensor:
        """[B]: whether it is calibrated for each question's kind."""
        counts = torch.where(evidence[:, 3] > 0, self.with_choices, self.questions - self.with_choices)
        return counts >= max(min(FEWEST_QUESTIONS, self.questions / 2), 1)

    def __call__(self, evidence: Tensor) -> Tensor:
        """The chances [B]."""
        p1_log_odds, p2_log_odds, was_skipped, _ = evidence.unbind(1)
        by_both = self.p1_weight * p1_log_odds + self.p2_weight * p2_log_odds + self.bias
        by_p1 = self.p1_alone_weight * p1_log_odds + self.p1_alone_bias
        calibrated = torch.where(was_skipped > 0, by_p1, by_both)
        return torch.where(self.covers(evidence), calibrated, p1_log_odds).sigmoid()

    def __str__(self) -> str:
        return f"calibrated on {self.questions:,} held-out questions" if self.is_calibrated else "uncalibrated"


def _logistic_regression(log_odds: NDArray[np.float64], soft_scores: NDArray[np.float64]) -> list[float]:
    """A weight for each column of `log_odds`, and a bias.

    A unit Gaussian prior keeps a small sample's fit near the first column, unchanged.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    inputs = np.column_stack([log_odds, np.ones(len(log_odds))])
    start = np.zeros(inputs.shape[1])
    start[0] = 1

    def loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        fitted = inputs @ weights
        loss = (np.logaddexp(0, fitted) - soft_scores * fitted).sum() + ((weights - start) ** 2).sum() / 2
        return loss, inputs.T @ (expit(fitted) - soft_scores) + weights - start

    return minimize(loss_and_gradient, start, jac=True).x.tolist()


def evidence_of(output: DptOutput) -> Tensor:
    """[B, 4]: the log-odds of each answer's p1 and of any p2; 1 if verification skipped it; 1 if it is a choice."""
    chosen = output.answers[:, None]
    p1 = output.mlm_logits.detach().float().softmax(1).gather(1, chosen)[:, 0]
    p2_log_odds = was_skipped = torch.zeros_like(p1)
    if output.candidates and (p2 := output.candidates.scores.get(P2)):
        is_chosen = output.candidates.labels == chosen
        p2_log_odds = (p2.log_odds.detach() * is_chosen).sum(1)
        was_skipped = (is_chosen & ~p2.mask).any(1).float()
    is_a_choice = torch.zeros_like(p1) if output.choices is None else (output.choices == chosen).any(1).float()
    return torch.stack([p1.logit(SMALLEST_PROBABILITY), p2_log_odds, was_skipped, is_a_choice], dim=1)
