"""GQA's official metrics. Only balanced questions are scored, and answers must match exactly."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmf_dpt.data.datasets.gqa import read_records
from mmf_dpt.data.questions.answers import YES_NO
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import field, members
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.scores import (
    MetricValue,
    Scores,
    Unavailable,
    breakdown,
    interval,
    lacking,
    percent,
    require_answers,
)

# Steps of a question's program that the official count leaves out.
UNCOUNTED_STEPS = ("exist", "query: name", "choose name")
# What two things can have in common.
COMMON_PROPERTIES = ("color", "material", "shape")

# For each question, its "valid" and its "plausible" answers.
Choices = Mapping[str, Mapping[str, Sequence[str]]]


@dataclass(frozen=True, slots=True)
class GroundTruth:
    """What scoring needs of a question's record. None is a field that the record lacks."""

    answer: str
    is_balanced: bool
    image_id: str | None
    words: int | None
    steps: int | None
    structural: str | None
    semantic: str | None
    detailed: str | None
    groups: Sequence[str] | None  # Its global group, if it has one. "" is the name of one.
    entailed: Sequence[str] | None


def read_truths(files: Sequence[Path], wanted: Container[str] | None = None) -> dict[str, GroundTruth]:
    truths = {}
    for question_id, record, where in read_records(files):
        if question_id in truths:
            raise UserError(f"{where} occurs twice.")
        if wanted is None or question_id in wanted:
            try:
                truths[question_id] = _truth(question_id, record, field(record, "answer", str, where).strip())
            except (KeyError, TypeError, AttributeError) as error:
                raise UserError(f"{where} is not in GQA's format: {error!r}") from error
    return truths


def _truth(question_id: str, record: Mapping[str, Any], answer: str) -> GroundTruth:
    def derive(name: str, function: Callable[[Any], Any]) -> Any:
        return None if record.get(name) is None else function(record[name])

    return GroundTruth(
        answer=answer,
        is_balanced=record.get("isBalanced", True),
        image_id=derive("imageId", str),
        words=derive("question", lambda question: len(question.split())),
        steps=derive("semantic", lambda program: sum(map(_is_counted, program))),
        **{name: (record.get("types") or {}).get(name) for name in ("structural", "semantic", "detailed")},
        groups=derive("groups", lambda groups: [] if groups["global"] is None else [groups["global"]]),
        entailed=derive("entailed", lambda others: [other for other in others if other != question_id]),
    )


def _is_counted(step: Mapping[str, str]) -> bool:
    return not any(text in f"{step['operation']}: {step['argument']}" for text in UNCOUNTED_STEPS)


def read_choices(files: Sequence[Path], wanted: Container[str]) -> Choices:
    return {
        question_id: {
            kind: field(record, kind, list, f"{path}: question {question_id}") for kind in ("valid", "plausible")
        }
        for path in files
        for question_id, record in members(path)
        if question_id in wanted
    }


def score_gqa(truths: Mapping[str, GroundTruth], answers: Mapping[str, str], choices: Choices | None = None) -> Scores:
    scored = {question_id: truth for question_id, truth in truths.items() if truth.is_balanced}
    require_answers(scored, answers)
    soft_scores = [float(answers[question_id] == truth.answer) for question_id, truth in scored.items()]

    def column(name: str) -> list[Any]:
        return [getattr(truth, name) for truth in scored.values()]

    def kind(is_open: bool) -> MetricValue:
        own = [
            soft_score
            for soft_score, kind in zip(soft_scores, column("structural"), strict=True)
            if (kind == "query") == is_open
        ]
        return lacking(column("structural"), "types") or percent(own, "such questions")

    metrics = {
        "accuracy": percent(soft_scores, "balanced questions"),
        "binary": kind(is_open=False),
        "open": kind(is_open=True),
        "consistency": lacking(column("entailed"), "entailed") or _consistency(scored, truths, answers),
        "validity": lacking(column("detailed"), "types") or _within("valid", scored, answers, choices),
        "plausibility": lacking(column("detailed"), "types") or _within("plausible", scored, answers, choices),
        "distribution": lacking(column("groups"), "groups") or _distribution(scored, answers),
    }
    breakdowns = {
        "by_structural_type": breakdown(soft_scores, column("structural"), "types"),
        "by_semantic_type": breakdown(soft_scores, column("semantic"), "types"),
        "by_steps": breakdown(soft_scores, column("steps"), "semantic"),
        "by_words": breakdown(soft_scores, column("words"), "question"),
        "by_answer_type": breakdown(
            soft_scores, ["yes/no" if a in YES_NO else "other" for a in column("answer")], "answer"
        ),
    }
    return Scores(len(scored), metrics, breakdowns, interval(soft_scores, column("image_id")))


def _consistency(
    scored: Mapping[str, GroundTruth], truths: Mapping[str, GroundTruth], answers: Mapping[str, str]
) -> MetricValue:
    """For each right answer, the accuracy on the questions that it entails."""
    if not all(other in truths and other in answers for truth in scored.values() for other in truth.entailed or ()):
        return Unavailable("it needs the split's file of all questions, and a prediction for each")
    shares = [
        sum(answers[other] == truths[other].answer for other in truth.entailed) / len(truth.entailed)
        for question_id, truth in scored.items()
        if truth.entailed and answers[question_id] == truth.answer
    ]
    return percent(shares, "right answers that entail others")


def _within(
    kind: str, scored: Mapping[str, GroundTruth], answers: Mapping[str, str], choices: Choices | None
) -> MetricValue:
    if choices is None:
        return Unavailable("it needs the split's choices file")
    return lacking([choices.get(question_id) for question_id in scored], "choices") or percent(
        [
            answers[key] in (COMMON_PROPERTIES if "Common" in (truth.detailed or "") else choices[key][kind])
            for key, truth in scored.items()
        ]
    )


def _distribution(scored: Mapping[str, GroundTruth], answers: Mapping[str, str]) -> MetricValue:
    """Each group's chi-square of predicted against true answer counts, weighted by its size, over 100."""
    true: dict[str, Counter[str]] = defaultdict(Counter)
    predicted: dict[str, Counter[str]] = defaultdict(Counter)
    for question_id, truth in scored.items():
        for group in truth.groups or ():
            true[group][truth.answer] += 1
            predicted[group][answers[question_id]] += 1
    if not true:
        return Unavailable("no question is in a group")
    weighted = sum(
        counts.total() * (predicted[group][answer] - count) ** 2 / count
        for group, counts in true.items()
        for answer, count in counts.items()
    )
    return weighted / sum(counts.total() for counts in true.values()) / 100


@dataclass
class GqaBenchmark:
    question_files: Sequence[Path]
    choices_files: Sequence[Path]
    questions: Selection

    entry = staticmethod(submissions.GQA.entry)

    @cached_property
    def _known(self) -> tuple[dict[str, GroundTruth], Choices | None]:
        truths = read_truths(self.question_files, set(self.questions.column("id").to_pylist()))
        return truths, read_choices(self.choices_files, truths) if self.choices_files else None

    def score(self, answers: Mapping[str, str]) -> Scores:
        truths, choices = self._known
        return score_gqa({question_id: truths[question_id] for question_id in answers}, answers, choices)
