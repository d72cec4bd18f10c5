"""The chance that a model's answer is right. Shape letters: B questions."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.dpt.model import DptOutput

FEWEST_QUESTIONS = 20  # To calibrate on.
SMALLEST_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Confidence:
    """Platt scaling: a logistic regression on the log-odds of the answer's p1 and p2.

    It was fitted to so many held-out `questions`. With none it is uncalibrated, and gives p1.
    """

    p1_weight: float = 1.0
    p2_weight: float = 0.0
    bias: float = 0.0
    questions: int = 0

    @classmethod
    def fit(cls, evidence: NDArray[np.float64], soft_scores: NDArray[np.float64]) -> "Confidence":
        """From the answers' `evidence` [B, 2] and scores [B]. A unit Gaussian prior keeps a small sample near p1."""
        from scipy.optimize import minimize
        from scipy.special import expit

        inputs = np.column_stack([evidence, np.ones(len(evidence))])
        start = np.array([cls.p1_weight, cls.p2_weight, cls.bias])

        def loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            log_odds = inputs @ weights
            loss = (np.logaddexp(0, log_odds) - soft_scores * log_odds).sum() + ((weights - start) ** 2).sum() / 2
            return loss, inputs.T @ (expit(log_odds) - soft_scores) + weights - start

        p1_weight, p2_weight, bias = minimize(loss_and_gradient, start, jac=True).x.tolist()
        return cls(p1_weight, p2_weight, bias, len(evidence))

    @property
    def is_calibrated(self) -> bool:
        return self.questions > 0

    def __call__(self, evidence: Tensor) -> Tensor:
        """The chances [B]."""
        return (self.p1_weight * evidence[:, 0] + self.p2_weight * evidence[:, 1] + self.bias).sigmoid()

    def __str__(self) -> str:
        return f"calibrated on {self.questions:,} held-out questions" if self.is_calibrated else "uncalibrated"


def evidence_of(output: DptOutput) -> Tensor:
    """The log-odds [B, 2] of each answer's p1 and p2. Without reranking the second is 0."""
    chosen = output.answers[:, None]
    p1 = output.mlm_logits.detach().float().softmax(1).gather(1, chosen)[:, 0]
    p2_log_odds = torch.zeros_like(p1)
    if output.candidates is not None and output.itm_logits is not None:
        p2_log_odds = torch.where(output.candidates == chosen, output.itm_logits.detach().float(), 0).sum(1)
    return torch.stack([p1.logit(SMALLEST_PROBABILITY), p2_log_odds], dim=1)
