"""VQA's official accuracy: overall, by answer type and by question type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.vqa import Annotation, read_annotations
from mmf_dpt.data.questions.soft_scores import soft_score
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.intervals import accuracy_interval
from mmf_dpt.scoring.scores import Scores, breakdown, percent, require_answers

FEWEST_FOR_FULL_SCORE = 4  # Three must agree after one is left out.


def score_vqa(annotations: Mapping[str, Annotation], answers: Mapping[str, str]) -> Scores:
    """VQA's accuracy for the predicted `answers`, by question id, on all annotated questions."""
    require_answers(annotations, answers)
    if too_few := sum(len(annotation.answers) < FEWEST_FOR_FULL_SCORE for annotation in annotations.values()):
        notice(
            f"{too_few:,} questions have fewer than {FEWEST_FOR_FULL_SCORE} people's answers. By VQA's formula they "
            "cannot score 100%, and with one answer they score 0. As your own data, they are scored by exact match."
        )
    soft_scores = [
        soft_score(answers[question_id], annotation.answers) for question_id, annotation in annotations.items()
    ]
    answer_types = [annotation.answer_type for annotation in annotations.values()]
    question_types = [annotation.question_type for annotation in annotations.values()]
    image_ids = [annotation.image_id for annotation in annotations.values()]

    metrics = {"accuracy": percent(soft_scores)}
    breakdowns = {
        "by_answer_type": breakdown(soft_scores, answer_types, "answer_type"),
        "by_question_type": breakdown(soft_scores, question_types, "question_type"),
    }
    return Scores(len(soft_scores), metrics, breakdowns, accuracy_interval(soft_scores, image_ids))


@dataclass
class VqaBenchmark:
    """The `Benchmark` of VQA v2 or VQA-CP v2. Its files are read when it first scores."""

    annotation_files: Sequence[Path]

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        """A row of VQA's leaderboard file."""
        return submissions.VQA.entry(question_id, answer)

    def score(self, answers: Mapping[str, str]) -> Scores:
        """The scores of `answers`, which are by question id, on just those questions."""
        annotations = {question_id: self._annotations[question_id] for question_id in answers}
        return score_vqa(annotations, answers)

    @cached_property
    def _annotations(self) -> dict[str, Annotation]:
        annotations = {}
        for path in self.annotation_files:
            annotations.update(read_annotations(path))
        return annotations
