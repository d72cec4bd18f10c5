"""A user's table again, with each row's prediction and confidence."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import cast

import pyarrow as pa

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.sheets.copies import Extended, TableCopy
from mmf_dpt.data.sheets.writing import numbered_names, require_room, require_writable_format
from mmf_dpt.errors import UserError
from mmf_dpt.evaluation.job import Asked, ModelChoice, Result, Tally, answer_all, asked_in, job_key
from mmf_dpt.evaluation.labels import Doubt, labelling_order
from mmf_dpt.evaluation.table import ScoreTable, open_table
from mmf_dpt.scoring.scored import score_cell

ADDED_COLUMNS = pa.schema(
    {
        "asked": pa.string(),
        "prediction": pa.string(),
        "confidence": pa.float64(),
        "calibrated": pa.bool_(),
        "correct": pa.float64(),
        "problem": pa.string(),
    }
)

# A question, and its cells of ADDED_COLUMNS.
Answered = tuple[Asked, dict[str, object]]


class TableJob:
    """`mmf-dpt predict`, for a `source` of one table. Until it ends, its answers are in a file beside the output."""

    def __init__(self, model: ModelChoice, source: Custom, to_label_first: bool = False) -> None:
        self.to_label_first = to_label_first
        self.model = model
        self.source = source
        [self.table] = source.table_splits
        self.names: dict[tuple[str, int], None] = {}  # The table's columns, each with how often its name came before.
        self.true_answers: dict[str, None] = {}
        self.first_problem: str | None = None
        self.question_columns: dict[int, str] = {}  # Of a sheet that has one for each question, by their places.
        self.repeats_rows = False  # Whether a row has several questions.

    def run(self, output: Path, overwrite: bool = False) -> None:
        require_writable_format(output)
        self._require_free(output, overwrite)
        job = job_key(self.model, self.source, top_k=1)
        with open_table(output.with_name(f".{output.name}.{job[:8]}.answers")) as scores:
            self._add_questions(scores, output)
            answer_all(scores, self.model, self.source, self.true_answers, top_k=1)
            self._require_free(output, overwrite)
            self._write(scores, output)

    def _require_free(self, output: Path, overwrite: bool) -> None:
        if output.exists() and output.samefile(self.table):
            raise UserError(f"{output} is the table itself. Name another --output.")
        if output.exists() and not (overwrite and output.is_file()):
            raise UserError(f"{output} exists already. Name another --output, or replace it with --overwrite.")

    def _add_questions(self, scores: ScoreTable[str], output: Path) -> None:
        """Read the whole table before the model loads, so that its errors come first."""
        has_questions = False
        last_number = None
        for count, asked in enumerate(asked_in(self.source), 1):
            self.names |= dict.fromkeys(numbered_names(asked.row.names))
            require_room(output, count, [value for _, value in asked.row.cells], asked.row.where)
            self.first_problem = self.first_problem or asked.problem
            if asked.record and asked.record.own_column is not None:
                self.question_columns[asked.record.own_column] = asked.record.question
            self.repeats_rows |= asked.number == last_number
            last_number = asked.number
            if asked.key and asked.record:
                asked.key.add_to(scores)
                has_questions = True
                self.true_answers |= dict.fromkeys(asked.record.answers)
        if not has_questions:
            advice = "" if self.source.image_ids else " Name the folder of the photos in --images."
            raise UserError(f"No row can be answered. {self.first_problem}{advice}")

    def _write(self, scores: ScoreTable[str], output: Path) -> None:
        tally = Tally()
        problems: list[str] = []

        def answered() -> Iterator[Answered]:
            for asked in asked_in(self.source):
                result = asked.result_in(scores)
                cells: dict[str, object] = {"asked": asked.record and asked.record.question}
                if isinstance(result, str):
                    problems.append(result)
                    cells["problem"] = result
                else:
                    cells |= _cells(result)
                    if (score := asked.score(result)) is not None:
                        tally.add(score, result)
                        cells["correct"] = score_cell(score)
                yield asked, cells

        is_added = {
            "asked": self.repeats_rows,
            "calibrated": not all(entry.fields["answer"]["calibrated"] for entry in scores),
            "correct": self.true_answers,
            "problem": scores.has_problems or self.first_problem,
        }
        added = pa.schema([column for column in ADDED_COLUMNS if is_added.get(column.name, True)])
        if self.question_columns:
            self._fill(answered(), added, output)
        else:
            rows = (
                (Extended(asked.row, asked.number, list(map(cells.get, added.names))), _doubt(asked, cells))
                for asked, cells in answered()
            )
            self._copy(rows, added, output, self.repeats_rows)
        if problems:
            notice(f"{len(problems):,} rows have no prediction, and `problem` says why. The first: {problems[0]}")
        if tally.scores:
            right = f"{tally.accuracy:.2f}% are right, of the {len(tally.scores):,} that have an answer."
            notice(f"{right} {tally.seen or ''}".rstrip())
        notice(f"The answers are in {output}")

    def _fill(self, answered: Iterator[Answered], usual: pa.Schema, output: Path) -> None:
        """A sheet with a column for each question gets its empty cells filled, and the confidence in each of those."""
        questions = list(dict.fromkeys(self.question_columns.values()))
        of_the_row = [column for column in usual if column.name in ("calibrated", "problem")]
        added = pa.schema(
            [*((f"confidence: {question.rstrip('?')}", pa.float64()) for question in questions), *of_the_row]
        )

        def rows() -> Iterator[tuple[Extended, Doubt | None]]:
            for _, group in groupby(answered, key=lambda each: each[0].row.where):
                filled: dict[int, str] = {}
                confidences = dict.fromkeys(questions)
                others: dict[str, object] = {}
                doubts = []
                for asked, cells in group:
                    others |= cells
                    place = asked.record.own_column if asked.record else None
                    if place is not None and "prediction" in cells and not str(asked.row.cells[place][1] or "").strip():
                        filled[place] = str(cells["prediction"])
                        confidences[str(cells["asked"])] = cells["confidence"]
                        doubts.append(_doubt(asked, cells))
                new = [*confidences.values(), *(others.get(column.name) for column in of_the_row)]
                yield Extended(asked.row, asked.number, new, filled), max(filter(None, doubts), default=None)

        self._copy(rows(), added, output, repeats_rows=False)

    def _copy(
        self, rows: Iterable[tuple[Extended, Doubt | None]], added: pa.Schema, output: Path, repeats_rows: bool
    ) -> None:
        copy = TableCopy(self.table, list(self.names), added, moves_rows=repeats_rows or self.to_label_first)
        if not self.to_label_first:
            copy.write(output, (row for row, _ in rows))
            return
        extended, doubts = zip(*rows, strict=True)
        copy.write(output, (extended[place] for place in labelling_order(doubts)))


def _doubt(asked: Asked, cells: Mapping[str, object]) -> Doubt | None:
    """None for a question that has an answer already, or no prediction."""
    if asked.record is None or asked.record.answers or "confidence" not in cells:
        return None
    return Doubt(1 - cast(float, cells["confidence"]), asked.record.question)


def _cells(result: Result) -> dict[str, object]:
    answer = result.answer
    return {"prediction": answer.answer, "confidence": round(answer.confidence, 4), "calibrated": answer.calibrated}
