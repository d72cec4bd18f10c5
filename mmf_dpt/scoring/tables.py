"""Accuracy from a question table alone, for a dataset whose official files are not at hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.data.questions.matching import Rule, official_score
from mmf_dpt.files.tables import MappedTable, Row
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.intervals import accuracy_interval
from mmf_dpt.scoring.scores import Scores, percent


def score_rows(rows: Sequence[Row], answers: Sequence[str], rule: Rule = official_score) -> Scores:
    """The accuracy of one answer for each row of a question table, with its interval."""
    soft_scores = [rule(row, answer) for row, answer in zip(rows, answers, strict=True)]
    image_ids = [row["image_id"] for row in rows]
    return Scores(len(rows), {"accuracy": percent(soft_scores)}, interval=accuracy_interval(soft_scores, image_ids))


@dataclass
class TableBenchmark:
    """The `Benchmark` of a question table. Its one metric is accuracy."""

    questions: MappedTable
    submission: submissions.Submission = submissions.GQA
    rule: Rule = official_score

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        """A row of the leaderboard's file."""
        return self.submission.entry(question_id, answer)

    def score(self, answers: Mapping[str, str]) -> Scores:
        """The scores of `answers`, which are by question id, on just those questions."""
        table = self.questions.arrow
        is_answered = pc.is_in(table["id"], pa.array(list(answers)))
        rows = table.filter(is_answered).to_pylist()
        return score_rows(rows, [answers[row["id"]] for row in rows], self.rule)
