"""Accuracy from a question table alone, for a dataset whose official files are not at hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.data.questions.soft_scores import soft_score
from mmf_dpt.data.questions.table import accepted_answers
from mmf_dpt.files.tables import MappedTable, Row
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.intervals import accuracy_interval
from mmf_dpt.scoring.scores import Scores, percent


def row_soft_score(row: Row, answer: str) -> float:
    """An answer's score from 0 to 1: VQA's soft score where several people answered, and else a match in any case."""
    human_answers = row["answers"] or ()
    if len(human_answers) > 1:
        return soft_score(answer, human_answers)
    return float(answer.casefold() in map(str.casefold, accepted_answers(row)))


def score_rows(rows: Sequence[Row], answers: Sequence[str]) -> Scores:
    """The accuracy of one answer for each row of a question table, with its interval."""
    soft_scores = [row_soft_score(row, answer) for row, answer in zip(rows, answers, strict=True)]
    image_ids = [row["image_id"] for row in rows]
    return Scores(len(rows), {"accuracy": percent(soft_scores)}, interval=accuracy_interval(soft_scores, image_ids))


@dataclass
class TableBenchmark:
    """The `Benchmark` of a question table. Its one metric is accuracy."""

    questions: MappedTable
    submission: submissions.Submission = submissions.GQA

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        """A row of the leaderboard's file."""
        return self.submission.entry(question_id, answer)

    def score(self, answers: Mapping[str, str]) -> Scores:
        """The scores of `answers`, which are by question id, on just those questions."""
        table = self.questions.arrow
        is_answered = pc.is_in(table["id"], pa.array(list(answers)))
        rows = table.filter(is_answered).to_pylist()
        return score_rows(rows, [answers[row["id"]] for row in rows])
