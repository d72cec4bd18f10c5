"""The metrics of a benchmark, and the arithmetic that benchmarks share. Accuracies are in percent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from mmf_dpt.errors import UserError, join_names


@dataclass(frozen=True)
class Unavailable:
    """A stand-in for a metric that cannot be computed from the given files."""

    reason: str


@dataclass(frozen=True)
class Group:
    """The accuracy on one group of questions, and their number."""

    accuracy: float
    questions: int


MetricValue = float | Unavailable
Breakdown = dict[str, Group] | Unavailable


@dataclass(frozen=True)
class Scores:
    """A benchmark's metrics on so many `questions`, and its accuracy broken down by groups of them."""

    questions: int
    metrics: Mapping[str, MetricValue]
    breakdowns: Mapping[str, Breakdown] = field(default_factory=dict)
    interval: tuple[float, float] | None = None  # The 95% interval of the metric "accuracy".
    unit: str = "questions"  # What `questions` counts.

    def as_json(self) -> dict[str, Any]:
        """The scores as a JSON object. What is unavailable is null, and has its reason under "unavailable"."""
        values = {**self.metrics, **self.breakdowns}
        content: dict[str, Any] = {self.unit: self.questions}
        for name, value in values.items():
            content[name] = _to_json(value)
        if "accuracy" in values:
            content["accuracy_interval"] = self.interval
        content["unavailable"] = {
            name: value.reason for name, value in values.items() if isinstance(value, Unavailable)
        }
        return content

    def lines(self) -> Iterator[str]:
        """The scores as lines of text for a person."""
        yield f"Questions: {self.questions}"
        for name, value in self.metrics.items():
            yield f"{name.capitalize()}: {self._format_metric(name, value)}"
        for name, groups in self.breakdowns.items():
            title = f"\nAccuracy {name.replace('_', ' ')}:"
            if isinstance(groups, Unavailable):
                yield f"{title} unavailable ({groups.reason})"
                continue
            yield title
            for key, group in groups.items():
                yield f"  {key}: {group.accuracy:.2f}% ({group.questions} questions)"

    def _format_metric(self, name: str, value: MetricValue) -> str:
        if isinstance(value, Unavailable):
            return f"unavailable ({value.reason})"
        if name == "accuracy" and self.interval:
            low, high = self.interval
            return f"{value:.2f}% (95% interval: {low:.2f} to {high:.2f})"
        if name == "distribution":
            return f"{value:.2f} (lower is better)"
        return f"{value:.2f}%"


def _to_json(value: MetricValue | Breakdown) -> object:
    if isinstance(value, Unavailable):
        return None
    if isinstance(value, dict):
        return {key: asdict(group) for key, group in value.items()}
    return value


class Benchmark(Protocol):
    """A dataset's scoring rules for the questions of one split."""

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        """A row of the leaderboard's file."""

    def score(self, answers: Mapping[str, str]) -> Scores:
        """The scores of `answers`, which are by question id, on just those questions."""


def percent(soft_scores: Sequence[float], what: str = "questions") -> MetricValue:
    """The mean of scores from 0 to 1, in percent. `what` names the things scored, for when there are none."""
    if not soft_scores:
        return Unavailable(f"there are no {what}")
    return 100 * sum(soft_scores) / len(soft_scores)


def unavailable_if_missing(values: Sequence[object], field_name: str) -> Unavailable | None:
    """`Unavailable` if any question's value of a field is None.

    A metric over only the questions that have the field would pass for one over all.
    """
    missing = [value for value in values if value is None]
    if missing:
        return Unavailable(f"{len(missing):,} of {len(values):,} questions have no {field_name}")
    return None


def breakdown(soft_scores: Sequence[float], keys: Sequence[str | int | None], field_name: str) -> Breakdown:
    """The accuracy for each distinct key, in sorted order. `keys` has each question's, from the field `field_name`."""
    if unavailable := unavailable_if_missing(keys, field_name):
        return unavailable
    scores_by_key = defaultdict(list)
    for key, soft_score in zip(keys, soft_scores, strict=True):
        scores_by_key[key].append(soft_score)
    groups = {}
    for key, scores in sorted(scores_by_key.items()):
        groups[str(key)] = Group(accuracy=100 * sum(scores) / len(scores), questions=len(scores))
    return groups


def require_answers(question_ids: Iterable[str], answers: Mapping[str, str]) -> None:
    """Raise an error that names the questions without a prediction, if there are any."""
    if missing := [question_id for question_id in question_ids if question_id not in answers]:
        lost_zeros = any(question_id.lstrip("0") in answers for question_id in missing)
        cause = " The predictions' ids have lost their leading zeros. Write them as text." if lost_zeros else ""
        raise UserError(f"{len(missing):,} questions have no prediction: {join_names(missing)}.{cause}")
