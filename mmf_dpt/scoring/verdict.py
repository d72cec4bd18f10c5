"""Whether a run helped: its accuracy beside three baselines' on the same questions, and what follows. In percent."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.scoring.intervals import Interval, gain_interval, gain_interval_text

SMALL_GAIN = 2.0  # A difference that is surely within this counts as none.
LARGE_GAIN = 5.0
FIRST_QUESTIONS = 100  # To ask for, where one photo gives no interval to go by.


@dataclass(frozen=True)
class Baseline:
    """Its `accuracy`, and the run's paired `gain` over that. With one photo there is no `interval`."""

    accuracy: float
    gain: float
    interval: Interval | None

    @classmethod
    def of(cls, own: NDArray[np.float64], of_the_run: NDArray[np.float64], photos: Sequence[str]) -> "Baseline":
        gains = of_the_run - own
        return cls(float(100 * own.mean()), float(100 * gains.mean()), gain_interval(gains, photos))

    @property
    def bounds(self) -> Interval:
        return self.interval or (-100.0, 100.0)

    @property
    def is_beaten(self) -> bool:
        return self.bounds[0] > 0

    def more_questions(self, questions: int) -> int:
        """About how many more than so many `questions` would show a gain of this size, or a small one."""
        if self.interval is None:
            return FIRST_QUESTIONS
        low, high = self.interval
        factor = ((high - low) / 2 / max(abs(self.gain), SMALL_GAIN)) ** 2
        return int(float(f"{ceil(questions * max(factor - 1, 0.5)):.2g}"))

    def __str__(self) -> str:
        interval = gain_interval_text(self.interval)
        return f"{self.accuracy:.1f}%, so the run gains {self.gain:+.1f}{interval}"


@dataclass(frozen=True)
class Verdict:
    """Of a run with this `accuracy` on so many `questions`. `has_learnt` is false if held-out ones showed nothing."""

    questions: int
    accuracy: float
    untrained: Baseline | None
    question_only: Baseline
    commonest_answer: Baseline
    has_learnt: bool = True

    def as_json(self) -> dict[str, Any]:
        baselines = {name: getattr(self, name) for name in ("untrained", "question_only", "commonest_answer")}
        return {
            "baselines": {name: asdict(baseline) for name, baseline in baselines.items() if baseline},
            "verdict": self.lines(),
        }

    def lines(self) -> list[str]:
        figures = [f"The run gets {self.accuracy:.1f}% of {self.questions:,} questions right."]
        if self.untrained:
            figures.append(f"The untrained model gets {self.untrained}.")
        figures.append(f"The question alone gets {self.question_only}.")
        return [*figures, *self._conclusions()]

    def _conclusions(self) -> list[str]:
        harm = ["The untrained model is better: use that."] if self.untrained and self.untrained.bounds[1] < 0 else []
        commonest = self.commonest_answer
        if not commonest.is_beaten and commonest.gain < LARGE_GAIN:
            reason = f"always giving the commonest answer gets {commonest.accuracy:.1f}%"
            is_unsure = commonest.bounds[1] > LARGE_GAIN
            doubt = [self._too_few("to be sure of that", commonest)] if is_unsure else []
            return [f"Nothing was learnt: {reason}. Check the labels.", *harm, *doubt]
        if not self.has_learnt:
            reason = "held-out questions showed no gain from the labels, beyond which answers occur"
            return [f"Nothing was learnt: {reason}. Check the labels, or add rows.", *harm]
        return [*(harm or self._on_training()), self._on_photos()]

    def _on_training(self) -> list[str]:
        if self.untrained is None:
            return []
        if self.untrained.is_beaten:
            return ["It helped."]
        if self.untrained.bounds[1] <= SMALL_GAIN:
            return ["It did not help: the untrained model does as well."]
        return [self._too_few("to tell whether it helped", self.untrained)]

    def _on_photos(self) -> str:
        alone = self.question_only
        if alone.is_beaten:
            return "The photos are being used."
        if alone.gain <= 0 or alone.bounds[1] <= LARGE_GAIN:
            return "The photos are not being used: the question alone does as well."
        return self._too_few("to tell whether the photos are being used", alone)

    def _too_few(self, purpose: str, baseline: Baseline) -> str:
        more = baseline.more_questions(self.questions)
        return f"There are too few rows {purpose}. That takes about {more:,} more to score on, on other photos."
