"""The chance that a model's answer is right. Shape letters: B questions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.dpt.model import DptOutput
from mmf_dpt.dpt.scores import P2, SMALLEST_PROBABILITY

# To calibrate on: different questions, and the different photos that they are on.
FEWEST_QUESTIONS = 20
FEWEST_PHOTOS = 5


class Evidence(NamedTuple):
    """What a confidence reads of B answers. Each is [B]. `stack` gives the columns of one tensor."""

    p1_log_odds: Tensor
    p2_log_odds: Tensor  # 0 without one.
    was_skipped: Tensor  # 1 if verification skipped the answer.
    is_a_choice: Tensor  # 1 if its question has its own choices.

    def stack(self) -> Tensor:
        return torch.stack(list(self), dim=1)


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
        """From the answers' stacked `Evidence` [B, 4] and scores [B]."""
        p1, p2, was_skipped, is_a_choice = evidence.T
        has_p2 = was_skipped == 0
        p1_weight, p2_weight, bias = _logistic_regression([p1[has_p2], p2[has_p2]], soft_scores[has_p2])
        p1_alone_weight, p1_alone_bias = _logistic_regression([p1], soft_scores)
        return cls(p1_weight, p2_weight, bias, len(evidence), p1_alone_weight, p1_alone_bias, int(is_a_choice.sum()))

    @property
    def is_calibrated(self) -> bool:
        return self.questions > 0

    def covers(self, evidence: Tensor) -> Tensor:
        """[B]: whether it is calibrated for each question's kind."""
        is_a_choice = Evidence(*evidence.T).is_a_choice > 0
        counts = torch.where(is_a_choice, self.with_choices, self.questions - self.with_choices)
        return counts >= max(min(FEWEST_QUESTIONS, self.questions / 2), 1)

    def __call__(self, evidence: Tensor) -> Tensor:
        """The chances [B]."""
        p1_log_odds, p2_log_odds, was_skipped, _ = Evidence(*evidence.T)
        by_both = self.p1_weight * p1_log_odds + self.p2_weight * p2_log_odds + self.bias
        by_p1 = self.p1_alone_weight * p1_log_odds + self.p1_alone_bias
        calibrated = torch.where(was_skipped > 0, by_p1, by_both)
        return torch.where(self.covers(evidence), calibrated, p1_log_odds).sigmoid()

    def outputs(self, evidence: Tensor) -> dict[str, Tensor]:
        """What a run keeps of it, by name."""
        return {"evidence": evidence, "confidence": self(evidence), "calibrated": self.covers(evidence)}

    def __str__(self) -> str:
        return f"calibrated on {self.questions:,} held-out questions" if self.is_calibrated else "uncalibrated"


def _logistic_regression(log_odds: list[NDArray[np.float64]], soft_scores: NDArray[np.float64]) -> list[float]:
    """A weight for each column of `log_odds`, and a bias.

    A unit Gaussian prior keeps a small sample's fit near the first column, unchanged.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    inputs = np.column_stack([*log_odds, np.ones(len(soft_scores))])
    start = np.zeros(inputs.shape[1])
    start[0] = 1

    def loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        fitted = inputs @ weights
        loss = (np.logaddexp(0, fitted) - soft_scores * fitted).sum() + ((weights - start) ** 2).sum() / 2
        return loss, inputs.T @ (expit(fitted) - soft_scores) + weights - start

    return minimize(loss_and_gradient, start, jac=True).x.tolist()


def evidence_of(output: DptOutput) -> Tensor:
    """The stacked `Evidence` of the answers by p1 + p2."""
    chosen = output.answers[:, None]
    p1 = output.mlm_logits.detach().float().softmax(1).gather(1, chosen)[:, 0]
    p2_log_odds = was_skipped = torch.zeros_like(p1)
    if output.candidates and (p2 := output.candidates.scores.get(P2)):
        is_chosen = output.candidates.labels == chosen
        p2_log_odds = (p2.log_odds.detach() * is_chosen).sum(1)
        was_skipped = (is_chosen & ~p2.mask).any(1).float()
    is_a_choice = torch.zeros_like(p1) if output.choices is None else (output.choices == chosen).any(1).float()
    return Evidence(p1.logit(SMALLEST_PROBABILITY), p2_log_odds, was_skipped, is_a_choice).stack()
