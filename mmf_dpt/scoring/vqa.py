"""VQA's official accuracy: overall, by answer type and by question type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmf_dpt.data.datasets.vqa import Annotation, read_annotations
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.scores import Scores, breakdown, interval, percent, require_answers
from mmf_dpt.scoring.vqa_answers import soft_score


def score_vqa(annotations: Mapping[str, Annotation], answers: Mapping[str, str]) -> Scores:
    require_answers(annotations, answers)
    soft_scores = [soft_score(answers[question_id], known.answers) for question_id, known in annotations.items()]
    breakdowns = {
        f"by_{name}": breakdown(soft_scores, [getattr(known, name) for known in annotations.values()], name)
        for name in ("answer_type", "question_type")
    }
    images = [known.image_id for known in annotations.values()]
    return Scores(len(soft_scores), {"accuracy": percent(soft_scores)}, breakdowns, interval(soft_scores, images))


@dataclass
class VqaBenchmark:
    annotation_files: Sequence[Path]

    entry = staticmethod(submissions.VQA.entry)

    @cached_property
    def _annotations(self) -> dict[str, Annotation]:
        return {key: known for path in self.annotation_files for key, known in read_annotations(path).items()}

    def score(self, answers: Mapping[str, str]) -> Scores:
        return score_vqa({question_id: self._annotations[question_id] for question_id in answers}, answers)
