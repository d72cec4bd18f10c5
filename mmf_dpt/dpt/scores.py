"""Named scores of a question's candidates: p1, p2, and a user's own. Shape letters: B questions, K candidates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from mmf_dpt.data.questions.asked import Question
from mmf_dpt.registry import Registry

P1, P2 = "p1", "p2"
# Only a fitted combiner has these: the untrained model's p1, the fitted head's score, 1 for an answer of the list,
# and the probabilities that it starts from.
PRETRAINED, HEAD, LISTED, START = "pretrained", "head", "listed", "start"
SMALLEST_PROBABILITY = 1e-4  # That log-odds are taken of.


@dataclass(frozen=True)
class Scored:
    """What one score says of each candidate. All are [B, K], and the first two are 0 outside the `mask`."""

    probabilities: Tensor
    log_odds: Tensor
    mask: Tensor  # The candidates that it has scored.

    @classmethod
    def of_log_odds(cls, log_odds: Tensor, mask: Tensor) -> "Scored":
        log_odds = log_odds.float().masked_fill(~mask, 0)
        return cls(log_odds.detach().sigmoid() * mask, log_odds, mask)

    @classmethod
    def of_probabilities(cls, probabilities: Tensor, mask: Tensor) -> "Scored":
        return cls(probabilities * mask, probabilities.logit(SMALLEST_PROBABILITY) * mask, mask)


@dataclass(frozen=True)
class Candidates:
    """Each question's best K answers by p1, best first, with their `scores` by name."""

    labels: Tensor  # [B, K]
    is_allowed: Tensor  # [B, K]: false where a question has fewer than K answers that it may be given
    scores: Mapping[str, Scored]


class Score(nn.Module, ABC):
    """A score of your own. Its options arrive as keyword arguments, and its parameters train and are saved.

    The `source_options` name files, folders or hub models, which a checkpoint pins and an export copies.
    """

    source_options: ClassVar[tuple[str, ...]] = ("weights",)

    @abstractmethod
    def forward(self, questions: Sequence[Question], candidates: Sequence[Sequence[str]]) -> Tensor:
        """The log-odds [B, K] that each of a question's `candidates` is right."""


SCORES: Registry[Score] = Registry("score", built_in={}, reserved=(P1, P2, PRETRAINED, HEAD, LISTED, START))

register_score = SCORES.register
