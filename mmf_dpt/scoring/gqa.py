"""GQA's official metrics. Only balanced questions are scored, and answers must match exactly."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.gqa import read_records
from mmf_dpt.data.questions.answers import YES_NO
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import field, stream_members
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.intervals import accuracy_interval
from mmf_dpt.scoring.scores import (
    MetricValue,
    Scores,
    Unavailable,
    breakdown,
    percent,
    require_answers,
    unavailable_if_missing,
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
    word_count: int | None
    step_count: int | None  # Of its program.
    structural_type: str | None
    semantic_type: str | None
    detailed_type: str | None
    groups: Sequence[str] | None  # Its global group, if it has one. "" is the name of one.
    entailed: Sequence[str] | None  # The ids of the other questions that it entails.


def read_ground_truth(files: Sequence[Path], wanted: Container[str] | None = None) -> dict[str, GroundTruth]:
    """The ground truth in question files, by question id: of all questions, or of the `wanted` ones."""
    truths = {}
    for question_id, record, where in read_records(files):
        if question_id in truths:
            raise UserError(f"{where} occurs twice.")
        if wanted is not None and question_id not in wanted:
            continue
        answer = field(record, "answer", str, where).strip()
        try:
            truths[question_id] = _to_ground_truth(question_id, record, answer)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{where} is not in GQA's format: {error!r}") from error
    return truths


def _to_ground_truth(question_id: str, record: Mapping[str, Any], answer: str) -> GroundTruth:
    image_id = record.get("imageId")
    question = record.get("question")
    program = record.get("semantic")
    types = record.get("types") or {}
    groups = record.get("groups")
    entailed = record.get("entailed")
    return GroundTruth(
        answer=answer,
        is_balanced=record.get("isBalanced", True),
        image_id=None if image_id is None else str(image_id),
        word_count=None if question is None else len(question.split()),
        step_count=None if program is None else _count_steps(program),
        structural_type=types.get("structural"),
        semantic_type=types.get("semantic"),
        detailed_type=types.get("detailed"),
        groups=None if groups is None else _global_groups(groups),
        entailed=None if entailed is None else [other_id for other_id in entailed if other_id != question_id],
    )


def _count_steps(program: Sequence[Mapping[str, str]]) -> int:
    """The number of steps in a question's program, as the official script counts them."""
    count = 0
    for step in program:
        description = f"{step['operation']}: {step['argument']}"
        if not any(uncounted in description for uncounted in UNCOUNTED_STEPS):
            count += 1
    return count


def _global_groups(groups: Mapping[str, str | None]) -> list[str]:
    group = groups["global"]
    return [] if group is None else [group]


def read_choices(files: Sequence[Path], wanted: Container[str]) -> Choices:
    """The valid and the plausible answers of the `wanted` questions, from choices files."""
    choices = {}
    for path in files:
        for question_id, record in stream_members(path):
            if question_id in wanted:
                where = f"{path}: question {question_id}"
                choices[question_id] = {kind: field(record, kind, list, where) for kind in ("valid", "plausible")}
    return choices


def score_gqa(truths: Mapping[str, GroundTruth], answers: Mapping[str, str], choices: Choices | None = None) -> Scores:
    """GQA's metrics for the predicted `answers`, by question id. Validity and plausibility need `choices`."""
    balanced = {question_id: truth for question_id, truth in truths.items() if truth.is_balanced}
    require_answers(balanced, answers)
    scores = [float(answers[question_id] == truth.answer) for question_id, truth in balanced.items()]

    nearly_right = sum(_is_nearly(answers[question_id], truth.answer) for question_id, truth in balanced.items())
    if nearly_right:
        notice(f"{nearly_right:,} predictions differ only in case, spaces or a full stop. GQA counts them as wrong.")

    structural_types = [truth.structural_type for truth in balanced.values()]
    semantic_types = [truth.semantic_type for truth in balanced.values()]
    step_counts = [truth.step_count for truth in balanced.values()]
    word_counts = [truth.word_count for truth in balanced.values()]
    answer_types = ["yes/no" if truth.answer in YES_NO else "other" for truth in balanced.values()]
    image_ids = [truth.image_id for truth in balanced.values()]

    binary_accuracy, open_accuracy = _binary_and_open_accuracy(scores, structural_types)
    metrics = {
        "accuracy": percent(scores, "balanced questions"),
        "binary": binary_accuracy,
        "open": open_accuracy,
        "consistency": _consistency(balanced, truths, answers),
        "validity": _percent_in_choices("valid", balanced, answers, choices),
        "plausibility": _percent_in_choices("plausible", balanced, answers, choices),
        "distribution": _distribution(balanced, answers),
    }
    breakdowns = {
        "by_structural_type": breakdown(scores, structural_types, "types"),
        "by_semantic_type": breakdown(scores, semantic_types, "types"),
        "by_steps": breakdown(scores, step_counts, "semantic"),
        "by_words": breakdown(scores, word_counts, "question"),
        "by_answer_type": breakdown(scores, answer_types, "answer"),
    }
    return Scores(len(balanced), metrics, breakdowns, accuracy_interval(scores, image_ids))


def _is_nearly(answer: str, truth: str) -> bool:
    return answer != truth and answer.strip().removesuffix(".").casefold() == truth.casefold()


def _binary_and_open_accuracy(
    scores: Sequence[float], structural_types: Sequence[str | None]
) -> tuple[MetricValue, MetricValue]:
    """The accuracy on binary questions and on open ones. A question is open if its structural type is "query"."""
    if unavailable := unavailable_if_missing(structural_types, "types"):
        return unavailable, unavailable
    binary_scores = []
    open_scores = []
    for score, structural_type in zip(scores, structural_types, strict=True):
        if structural_type == "query":
            open_scores.append(score)
        else:
            binary_scores.append(score)
    return percent(binary_scores, "such questions"), percent(open_scores, "such questions")


def _consistency(
    balanced: Mapping[str, GroundTruth], truths: Mapping[str, GroundTruth], answers: Mapping[str, str]
) -> MetricValue:
    """The mean, over the questions that are answered right, of the accuracy on the questions that each entails."""
    if unavailable := unavailable_if_missing([truth.entailed for truth in balanced.values()], "entailed"):
        return unavailable
    entailed_ids = (other_id for truth in balanced.values() for other_id in truth.entailed or ())
    if not all(other_id in truths and other_id in answers for other_id in entailed_ids):
        return Unavailable("it needs the split's file of all questions, and a prediction for each")
    accuracies = []
    for question_id, truth in balanced.items():
        if truth.entailed and answers[question_id] == truth.answer:
            right_ids = [other_id for other_id in truth.entailed if answers[other_id] == truths[other_id].answer]
            accuracies.append(len(right_ids) / len(truth.entailed))
    return percent(accuracies, "right answers that entail others")


def _percent_in_choices(
    kind: str, balanced: Mapping[str, GroundTruth], answers: Mapping[str, str], choices: Choices | None
) -> MetricValue:
    """How often the answer is among its question's choices of this `kind`, which is "valid" or "plausible"."""
    if unavailable := unavailable_if_missing([truth.detailed_type for truth in balanced.values()], "types"):
        return unavailable
    if choices is None:
        return Unavailable("it needs the split's choices file")
    if unavailable := unavailable_if_missing([choices.get(question_id) for question_id in balanced], "choices"):
        return unavailable
    scores = []
    for question_id, truth in balanced.items():
        asks_what_is_common = "Common" in (truth.detailed_type or "")
        allowed = COMMON_PROPERTIES if asks_what_is_common else choices[question_id][kind]
        scores.append(float(answers[question_id] in allowed))
    return percent(scores)


def _distribution(balanced: Mapping[str, GroundTruth], answers: Mapping[str, str]) -> MetricValue:
    """Each group's chi-square of predicted against true answer counts, weighted by its size, over 100."""
    if unavailable := unavailable_if_missing([truth.groups for truth in balanced.values()], "groups"):
        return unavailable
    true_counts: dict[str, Counter[str]] = defaultdict(Counter)
    predicted_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for question_id, truth in balanced.items():
        for group in truth.groups or ():
            true_counts[group][truth.answer] += 1
            predicted_counts[group][answers[question_id]] += 1
    if not true_counts:
        return Unavailable("no question is in a group")

    weighted_terms = []
    for group, counts in true_counts.items():
        group_size = counts.total()
        for answer, expected in counts.items():
            observed = predicted_counts[group][answer]
            weighted_terms.append(group_size * (observed - expected) ** 2 / expected)
    question_count = sum(counts.total() for counts in true_counts.values())
    return sum(weighted_terms) / question_count / 100


@dataclass
class GqaBenchmark:
    """The `Benchmark` of a selection of GQA's questions. Its files are read when it first scores."""

    question_files: Sequence[Path]
    choices_files: Sequence[Path]
    questions: Selection

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        """A row of GQA's leaderboard file."""
        return submissions.GQA.entry(question_id, answer)

    def score(self, answers: Mapping[str, str]) -> Scores:
        """The scores of `answers`, which are by question id, on just those questions."""
        truths = {question_id: self._truths[question_id] for question_id in answers}
        return score_gqa(truths, answers, self._choices)

    @cached_property
    def _truths(self) -> dict[str, GroundTruth]:
        question_ids = set(self.questions.column("id").to_pylist())
        return read_ground_truth(self.question_files, question_ids)

    @cached_property
    def _choices(self) -> Choices | None:
        if not self.choices_files:
            return None
        return read_choices(self.choices_files, self._truths)
