"""Answering a user's whole table.

The questions wait in a database beside the output, so memory stays flat, each photo is read once wherever its rows
are, and a job that was stopped goes on from its last batch.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.answering.batching import QUESTIONS_ON_ONE_IMAGE
from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.own_questions import labels_of
from mmf_dpt.data.images.finder import ImageFinder
from mmf_dpt.data.images.photos import photo_fault
from mmf_dpt.data.sheets.reading import read_rows
from mmf_dpt.data.sheets.records import Record, records_of
from mmf_dpt.data.sheets.rows import SheetRow
from mmf_dpt.data.sheets.writing import numbered_names, require_room, require_writable_format, write_sheet
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.cache import digest, file_stamps
from mmf_dpt.files.hub import local_path
from mmf_dpt.files.runs import final_weights
from mmf_dpt.model.saved import TENSORS, is_export
from mmf_dpt.scoring.scored import score_cell
from mmf_dpt.scoring.tables import row_soft_score

QUESTIONS_IN_A_STEP = QUESTIONS_ON_ONE_IMAGE  # Between two saves.
ADDED_COLUMNS = ("prediction", "confidence", "correct", "problem")
SCHEMA = """
    CREATE TABLE IF NOT EXISTS answers (
        photo TEXT, version TEXT, question TEXT, prediction TEXT, confidence REAL, problem TEXT,
        PRIMARY KEY (photo, version, question)
    );
    CREATE INDEX IF NOT EXISTS waiting ON answers (photo) WHERE prediction IS NULL AND problem IS NULL;
"""
IS_WAITING = "prediction IS NULL AND problem IS NULL"
IS_THIS = "photo = ? AND version = ? AND question = ?"

# A photo's path; a version that changes with the photo and with the model; and a question.
Key = tuple[str, str, str]


@dataclass(frozen=True)
class Asked:
    """One row of the output: a question, or the reason why a row has none that can be answered."""

    row: SheetRow
    record: Record | None = None
    key: Key | None = None
    problem: str | None = None


class TableJob:
    """`mmf-dpt predict`, for a `source` of one table."""

    def __init__(
        self,
        model: str,
        source: Custom,
        choices: Sequence[str] | None = None,
        precision: str | None = None,
        candidate_floor: float | None = None,
    ) -> None:
        self.load = partial(Answerer.load, model, choices=choices, precision=precision, candidate_floor=candidate_floor)
        [self.table] = source.table_splits
        self.photos = source.photos()
        self.folder = source.photo_folder
        self.columns = source.columns
        self.model_key = digest([_model_stamp(model), choices, precision, candidate_floor])
        self.names: dict[tuple[str, int], None] = {}  # The table's columns, each with how often its name came before.
        self.has_answers = False
        self.first_problem: str | None = None

    def run(self, output: Path, device: str | None = None) -> None:
        require_writable_format(output)
        if output.exists() and output.samefile(self.table):
            raise UserError(f"{output} is the table itself. Name another --output.")
        output.absolute().parent.mkdir(parents=True, exist_ok=True)
        journal = output.with_name(f".{output.name}.answers")
        try:
            with closing(sqlite3.connect(journal)) as database:
                database.executescript(SCHEMA)
                self._enqueue(database, output)
                self._answer(database, device)
                self._write(database, output)
        except sqlite3.Error as error:
            raise UserError(f"{journal}: {error}.") from error
        journal.unlink()

    def _asked(self) -> Iterator[Asked]:
        """One pass over the table."""
        finder = ImageFinder(self.photos.paths, self.folder)
        for row in read_rows(self.table, self.columns):
            try:
                records = records_of(row, self.columns)
                paths = [self.photos.paths[finder.find(record.image, record.where, self.table)] for record in records]
            except UserError as error:
                yield Asked(row, problem=str(error))
                continue
            for record, path in zip(records, paths, strict=True):
                yield Asked(row, record, (str(path), self._version(path), record.question))

    def _version(self, photo: Path) -> str:
        stat = photo.stat() if photo.exists() else photo.lstat()
        return f"{self.model_key} {stat.st_size} {stat.st_mtime_ns}"

    def _enqueue(self, database: sqlite3.Connection, output: Path) -> None:
        """Read the whole table before the model loads, so that its errors come first."""
        database.execute("DELETE FROM answers WHERE prediction IS NULL")
        has_questions = False
        for number, asked in enumerate(self._asked(), 1):
            self.names |= dict.fromkeys(numbered_names(asked.row.names))
            require_room(output, number, [value for _, value in asked.row.cells], asked.row.where)
            self.first_problem = self.first_problem or asked.problem
            if asked.key and asked.record:
                database.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, NULL, NULL, NULL)", asked.key)
                has_questions = True
                self.has_answers |= bool(asked.record.answers)
        database.commit()
        if not has_questions:
            raise UserError(f"No row can be answered. {self.first_problem}")

    def _answer(self, database: sqlite3.Connection, device: str | None) -> None:
        [[waiting]] = database.execute(f"SELECT COUNT(*) FROM answers WHERE {IS_WAITING}")
        [[done]] = database.execute(
            "SELECT COUNT(prediction) FROM answers WHERE version LIKE ?", [f"{self.model_key}%"]
        )
        if done:
            notice(f"Going on after the {done:,} questions that are answered already.")
        if not waiting:
            return
        answerer = self.load(device)
        notice(f"The confidence is {answerer.model.confidence}.")
        with ProgressBar("Answering", done + waiting, done) as bar:
            while keys := _next_batch(database):
                faults = {photo: photo_fault(Path(photo)) for photo in {photo for photo, _, _ in keys}}
                sound = [key for key in keys if not faults[key[0]]]
                answers = answerer([key[0] for key in sound], [key[2] for key in sound], top_k=1)
                results = {key: (each.answer, each.confidence, None) for key, each in zip(sound, answers, strict=True)}
                rows = [(*results.get(key, (None, None, faults[key[0]])), *key) for key in keys]
                database.executemany(
                    f"UPDATE answers SET prediction = ?, confidence = ?, problem = ? WHERE {IS_THIS}", rows
                )
                database.commit()
                bar.advance(len(keys))

    def _write(self, database: sqlite3.Connection, output: Path) -> None:
        [[has_bad_photos]] = database.execute("SELECT COUNT(problem) FROM answers")
        is_added = {"correct": self.has_answers, "problem": has_bad_photos or self.first_problem}
        added = [name for name in ADDED_COLUMNS if is_added.get(name, True)]
        own = [name for name, _ in self.names]
        if taken := [name for name in own if name in added]:
            notice(f"The table's own {join_names(taken)} get 'earlier_' in front of their names.")
        header = [f"earlier_{name}" if name in taken else name for name in own]
        summary = _Summary()

        def rows() -> Iterator[list[object]]:
            for asked in self._asked():
                results = _results(database, asked)
                summary.add(results)
                cells = dict(zip(numbered_names(asked.row.names), (value for _, value in asked.row.cells), strict=True))
                yield [*map(cells.get, self.names), *map(results.get, added)]

        write_sheet(output, [*header, *added], rows())
        summary.show(output)


@dataclass
class _Summary:
    """Counts of the output's rows."""

    rows: int = 0
    problems: int = 0
    first_problem: object = None
    labelled: int = 0
    score: float = 0.0

    def add(self, results: dict[str, object]) -> None:
        self.rows += 1
        if problem := results.get("problem"):
            self.problems += 1
            self.first_problem = self.first_problem or problem
        if isinstance(score := results.get("correct"), int | float):
            self.labelled += 1
            self.score += score

    def show(self, output: Path) -> None:
        if self.problems:
            notice(
                f"{self.problems:,} rows have no prediction, and `problem` says why. The first: {self.first_problem}"
            )
        if self.labelled:
            notice(f"{self.score / self.labelled:.2%} are right, of the {self.labelled:,} that have an answer.")
        notice(f"The {self.rows:,} rows are in {output}")


def _next_batch(database: sqlite3.Connection) -> list[Key]:
    """Waiting questions, on whole photos where those fit."""
    query = f"SELECT photo, version, question FROM answers WHERE {IS_WAITING} ORDER BY photo LIMIT ?"
    keys: list[Key] = database.execute(query, [QUESTIONS_IN_A_STEP + 1]).fetchall()
    if len(keys) <= QUESTIONS_IN_A_STEP:
        return keys
    cut_photo = keys[-1][0]
    return [key for key in keys if key[0] != cut_photo] or keys[:QUESTIONS_IN_A_STEP]


def _results(database: sqlite3.Connection, asked: Asked) -> dict[str, object]:
    """The row's values of ADDED_COLUMNS."""
    if asked.key is None or asked.record is None:
        return {"problem": asked.problem}
    found = database.execute(
        f"SELECT prediction, confidence, problem FROM answers WHERE {IS_THIS}", asked.key
    ).fetchone()
    if found is None:
        raise UserError(f"{asked.row.where} or its photo changed meanwhile. The same command answers what is new.")
    prediction, confidence, problem = found
    if problem:
        return {"problem": problem}
    results: dict[str, object] = {"prediction": prediction, "confidence": round(confidence, 4)}
    if asked.record.answers:
        labels = labels_of(asked.record.answers, asked.record.long_answers)
        results["correct"] = score_cell(row_soft_score(labels, prediction))
    return results


def _model_stamp(model: str) -> object:
    """Changes when the model does."""
    path = local_path(model)
    if path is None:
        return model
    weights = path / TENSORS if is_export(path) else final_weights(path)
    return file_stamps([weights] if weights.is_file() else sorted(path.iterdir()))
