"""Accuracy from a question table alone, for a dataset whose official files are not at hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.files.tables import MappedTable, Row
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.scores import Scores, interval, percent
from mmf_dpt.scoring.vqa_answers import soft_score


def row_soft_score(row: Row, answer: str) -> float:
    """VQA's credit where several people answered, and else an exact match."""
    if len(row["answers"] or ()) > 1:
        return soft_score(answer, row["answers"])
    return float(answer in (row.get("accepted") or [row["answer"]]))


def score_rows(rows: Sequence[Row], answers: Sequence[str]) -> Scores:
    soft_scores = [row_soft_score(row, answer) for row, answer in zip(rows, answers, strict=True)]
    images = [row["image_id"] for row in rows]
    return Scores(len(rows), {"accuracy": percent(soft_scores)}, interval=interval(soft_scores, images))


@dataclass
class TableBenchmark:
    questions: MappedTable
    submission: submissions.Submission = submissions.GQA

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        return self.submission.entry(question_id, answer)

    def score(self, answers: Mapping[str, str]) -> Scores:
        table = self.questions.arrow
        rows = table.filter(pc.is_in(table["id"], pa.array(list(answers)))).to_pylist()
        return score_rows(rows, [answers[row["id"]] for row in rows])
