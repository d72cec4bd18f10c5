"""The figures of a benchmark, and the arithmetic that benchmarks share. Accuracies are in percent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from mmf_dpt.errors import UserError, join_names

RESAMPLES = 2000


@dataclass(frozen=True)
class Unavailable:
    """In place of a figure that the given files cannot tell."""

    reason: str


@dataclass(frozen=True)
class Group:
    accuracy: float
    questions: int


MetricValue = float | Unavailable
Breakdown = dict[str, Group] | Unavailable


@dataclass(frozen=True)
class Scores:
    questions: int
    metrics: Mapping[str, MetricValue]
    breakdowns: Mapping[str, Breakdown] = field(default_factory=dict)
    interval: tuple[float, float] | None = None  # Of the figure "accuracy".
    unit: str = "questions"

    def as_json(self) -> dict[str, Any]:
        """What is unavailable is null, and has its reason under "unavailable"."""
        values = {**self.metrics, **self.breakdowns}
        reasons = {name: value.reason for name, value in values.items() if isinstance(value, Unavailable)}
        interval = {"accuracy_interval": self.interval} if "accuracy" in values else {}
        plain = {name: _plain(value) for name, value in values.items()}
        return {self.unit: self.questions, **plain, **interval, "unavailable": reasons}

    def lines(self) -> Iterator[str]:
        yield f"Questions: {self.questions}"
        for name, figure in self.metrics.items():
            yield f"{name.capitalize()}: {self._describe(name, figure)}"
        for name, groups in self.breakdowns.items():
            title = f"\nAccuracy {name.replace('_', ' ')}:"
            if isinstance(groups, Unavailable):
                yield f"{title} unavailable ({groups.reason})"
            else:
                yield title
                yield from (f"  {key}: {g.accuracy:.2f}% ({g.questions} questions)" for key, g in groups.items())

    def _describe(self, name: str, figure: MetricValue) -> str:
        if isinstance(figure, Unavailable):
            return f"unavailable ({figure.reason})"
        if name == "accuracy" and self.interval:
            return f"{figure:.2f}% (95% interval: {self.interval[0]:.2f} to {self.interval[1]:.2f})"
        return f"{figure:.2f} (lower is better)" if name == "distribution" else f"{figure:.2f}%"


def _plain(value: MetricValue | Breakdown) -> Any:
    if isinstance(value, dict):
        return {key: vars(group) for key, group in value.items()}
    return None if isinstance(value, Unavailable) else value


class Benchmark(Protocol):
    """A dataset's rules for the questions of one split."""

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        """A row of the leaderboard's file."""

    def score(self, answers: Mapping[str, str]) -> Scores:
        """Score the questions whose ids these are."""


def percent(soft_scores: Sequence[float], what: str = "questions") -> MetricValue:
    return 100 * sum(soft_scores) / len(soft_scores) if soft_scores else Unavailable(f"there are no {what}")


def lacking(values: Sequence[object], what: str) -> Unavailable | None:
    """A figure over only the questions that have a field would pass for one over all."""
    count = sum(value is None for value in values)
    return Unavailable(f"{count:,} of {len(values):,} questions have no {what}") if count else None


def breakdown(soft_scores: Sequence[float], keys: Sequence[Any], what: str) -> Breakdown:
    if unavailable := lacking(keys, what):
        return unavailable
    groups = defaultdict(list)
    for key, soft_score in zip(keys, soft_scores, strict=True):
        groups[key].append(soft_score)
    return {str(key): Group(100 * sum(own) / len(own), len(own)) for key, own in sorted(groups.items())}


def interval(soft_scores: Sequence[float], images: Sequence[str | None]) -> tuple[float, float] | None:
    """The accuracy's 95% bootstrap interval. Images are resampled, because questions on one tend to fail together."""
    if None in images or len(set(images)) < 2:
        return None
    _, index = np.unique(np.array(images), return_inverse=True)
    totals, counts, rng = np.bincount(index, soft_scores), np.bincount(index), np.random.default_rng(0)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    low, high = np.percentile([100 * totals[draw].sum() / counts[draw].sum() for draw in draws], [2.5, 97.5])
    return float(low), float(high)


def require_answers(question_ids: Iterable[str], answers: Mapping[str, str]) -> None:
    if missing := [question_id for question_id in question_ids if question_id not in answers]:
        raise UserError(f"{len(missing):,} questions have no prediction: {join_names(missing)}.")
