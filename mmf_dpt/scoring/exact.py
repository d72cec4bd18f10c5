"""Exact-match accuracy, for a dataset with no rules of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.data.tables import MappedTable
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.scores import Scores, interval, percent


@dataclass
class ExactMatch:
    questions: MappedTable

    entry = staticmethod(submissions.GQA.entry)

    def score(self, answers: Mapping[str, str]) -> Scores:
        table = self.questions.arrow
        rows = table.filter(pc.is_in(table["id"], pa.array(list(answers)))).to_pylist()
        credits = [float(answers[row["id"]] == row["answer"]) for row in rows]
        images = [row["image_id"] for row in rows]
        return Scores(len(rows), {"accuracy": percent(credits)}, interval=interval(credits, images))
