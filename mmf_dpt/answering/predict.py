"""Answering a user's whole table.

The questions wait in a database beside the output, so memory stays flat, each photo is read once wherever its rows
are, and a job that was stopped goes on from its last batch. Each model, table and set of options has its own.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mmf_dpt import __version__
from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.answering.batching import QUESTIONS_ON_ONE_IMAGE
from mmf_dpt.console import ProgressBar, notice, notice_once
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.images.finder import ImageFinder
from mmf_dpt.data.images.identity import identify
from mmf_dpt.data.images.photos import read_photo
from mmf_dpt.data.questions.matching import labels_of, own_score
from mmf_dpt.data.sheets.copies import Extended, TableCopy
from mmf_dpt.data.sheets.reading import read_rows
from mmf_dpt.data.sheets.records import Record, records_of
from mmf_dpt.data.sheets.rows import SheetRow
from mmf_dpt.data.sheets.writing import numbered_names, require_room, require_writable_format
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import digest, file_stamps
from mmf_dpt.files.hub import local_path
from mmf_dpt.files.pins import Pin
from mmf_dpt.files.runs import final_weights
from mmf_dpt.scoring.scored import score_cell
from mmf_dpt.scoring.seen import Seen

QUESTIONS_IN_A_STEP = QUESTIONS_ON_ONE_IMAGE  # Between two saves.
ADDED_COLUMNS = pa.schema(
    {
        "prediction": pa.string(),
        "confidence": pa.float64(),
        "calibrated": pa.bool_(),
        "correct": pa.float64(),
        "problem": pa.string(),
    }
)
SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS answers (
        photo TEXT, version TEXT, question TEXT, prediction TEXT, confidence REAL, calibrated INT,
        is_trained_photo INT, is_trained_question INT, has_whole_record INT, problem TEXT,
        PRIMARY KEY (photo, version, question)
    );
    CREATE INDEX IF NOT EXISTS waiting ON answers (photo) WHERE prediction IS NULL AND problem IS NULL;
"""
IS_WAITING = "prediction IS NULL AND problem IS NULL"
IS_THIS = "photo = :photo AND version = :version AND question = :question"

# A `photo`'s path, a `version` that changes with the photo, and a `question`.
Key = dict[str, str]


@dataclass(frozen=True)
class ModelChoice:
    """A model, with the options of `Answerer.load` that it answers with."""

    path: str
    device: str | None = None
    choices: Sequence[str] | None = None
    precision: str | None = None
    candidate_floor: float | None = None
    trust_code: bool = False

    def load(self) -> Answerer:
        return Answerer.load(**asdict(self))

    @property
    def key(self) -> str:
        """Changes when its answers may."""
        path = local_path(self.path)
        if path is None:
            model: object = [self.path, Pin.of(self.path, with_checksum=False).revision]
        elif final_weights(path).is_file():
            model = file_stamps([final_weights(path)])
        else:
            model = file_stamps(sorted(filter(_is_part_of_a_model, path.rglob("*"))))
        return digest([__version__, model, self.device, self.choices, self.precision, self.candidate_floor])


@dataclass(frozen=True)
class Asked:
    """One row of the output: a question, or the reason why a row has none that can be answered."""

    row: SheetRow
    number: int  # Of the table's row, from 0.
    record: Record | None = None
    key: Key | None = None
    problem: str | None = None


class TableJob:
    """`mmf-dpt predict`, for a `source` of one table."""

    def __init__(self, model: ModelChoice, source: Custom) -> None:
        self.model = model
        self.source = source
        [self.table] = source.table_splits
        self.names: dict[tuple[str, int], None] = {}  # The table's columns, each with how often its name came before.
        self.true_answers: dict[str, None] = {}
        self.first_problem: str | None = None

    def run(self, output: Path, overwrite: bool = False) -> None:
        require_writable_format(output)
        self._require_free(output, overwrite)
        output.absolute().parent.mkdir(parents=True, exist_ok=True)
        job = digest([self.model.key, str(self.table.resolve()), asdict(self.source.columns)])
        journal = output.with_name(f".{output.name}.{job[:8]}.answers")
        try:
            with closing(sqlite3.connect(journal, timeout=0)) as database:
                database.row_factory = sqlite3.Row
                database.executescript(SCHEMA)
                try:
                    self._enqueue(database, output)
                    self._answer(database)
                    self._require_free(output, overwrite)
                    self._write(database, output)
                except UserError:
                    if not database.execute("SELECT COUNT(prediction) FROM answers").fetchone()[0]:
                        journal.unlink()
                    raise
                journal.unlink()
        except sqlite3.Error as error:
            is_held = "locked" in str(error)
            raise UserError(
                f"The same job is writing {output} already." if is_held else f"{journal}: {error}."
            ) from error

    def _require_free(self, output: Path, overwrite: bool) -> None:
        if output.exists() and output.samefile(self.table):
            raise UserError(f"{output} is the table itself. Name another --output.")
        if output.exists() and not (overwrite and output.is_file()):
            raise UserError(f"{output} exists already. Name another --output, or replace it with --overwrite.")

    def _asked(self) -> Iterator[Asked]:
        """One pass over the table."""
        columns = self.source.columns
        photos = self.source.folder_photos.paths
        finder = ImageFinder(photos, self.source.photo_folder, photos)
        for number, row in enumerate(read_rows(self.table, columns)):
            try:
                records = records_of(row, columns)
                paths = [finder.files[finder.find(record.image, record.where, self.table)] for record in records]
            except UserError as error:
                yield Asked(row, number, problem=str(error))
                continue
            for record, path in zip(records, paths, strict=True):
                stat = path.stat() if path.exists() else path.lstat()
                key = {"photo": str(path.absolute()), "version": f"{stat.st_size} {stat.st_mtime_ns}"}
                yield Asked(row, number, record, {**key, "question": record.question})

    def _enqueue(self, database: sqlite3.Connection, output: Path) -> None:
        """Read the whole table before the model loads, so that its errors come first."""
        database.execute("DELETE FROM answers WHERE prediction IS NULL")
        has_questions = False
        for count, asked in enumerate(self._asked(), 1):
            for line in asked.row.notices:
                notice_once(line)
            self.names |= dict.fromkeys(numbered_names(asked.row.names))
            require_room(output, count, [value for _, value in asked.row.cells], asked.row.where)
            self.first_problem = self.first_problem or asked.problem
            if asked.key and asked.record:
                insert = "INSERT OR IGNORE INTO answers (photo, version, question) VALUES (:photo, :version, :question)"
                database.execute(insert, asked.key)
                has_questions = True
                self.true_answers |= dict.fromkeys(asked.record.answers)
        database.commit()
        if not has_questions:
            advice = "" if self.source.folder_photos.paths else " Name the folder of the photos in --images."
            raise UserError(f"No row can be answered. {self.first_problem}{advice}")

    def _answer(self, database: sqlite3.Connection) -> None:
        [[waiting]] = database.execute(f"SELECT COUNT(*) FROM answers WHERE {IS_WAITING}")
        [[done]] = database.execute("SELECT COUNT(prediction) FROM answers")
        if done:
            notice(f"Going on after the {done:,} questions that are answered already.")
        if not waiting:
            return
        answerer = self.model.load()
        pipeline = answerer.model.pipeline
        pipeline.names = replace(pipeline.names, in_table=[*pipeline.names.in_table, *self.true_answers])
        notice(f"The confidence is {answerer.model.confidence}.")
        with ProgressBar("Answering", done + waiting, done) as bar:
            while keys := _next_batch(database):
                for key, result in zip(keys, _answer_batch(answerer, keys), strict=True):
                    assignments = ", ".join(f"{name} = :{name}" for name in result)
                    database.execute(f"UPDATE answers SET {assignments} WHERE {IS_THIS}", key | result)
                database.commit()
                bar.advance(len(keys))

    def _write(self, database: sqlite3.Connection, output: Path) -> None:
        [[has_bad_photos, is_calibrated]] = database.execute("SELECT COUNT(problem), MIN(calibrated) FROM answers")
        is_added = {
            "calibrated": not is_calibrated,
            "correct": self.true_answers,
            "problem": has_bad_photos or self.first_problem,
        }
        added = pa.schema([column for column in ADDED_COLUMNS if is_added.get(column.name, True)])
        summary = _Summary()

        def rows() -> Iterator[Extended]:
            for asked in self._asked():
                results = _results(database, asked)
                summary.add(results)
                yield asked.row, asked.number, [results.get(name) for name in added.names]

        TableCopy(self.table, list(self.names), added).write(output, rows())
        summary.show(output)


@dataclass
class _Summary:
    """Counts of the output's rows, and for each labelled one its score and what the model had seen of it."""

    rows: int = 0
    problems: int = 0
    first_problem: object = None
    labelled: list[tuple[object, ...]] = field(default_factory=list)

    def add(self, results: dict[str, object]) -> None:
        self.rows += 1
        if problem := results.get("problem"):
            self.problems += 1
            self.first_problem = self.first_problem or problem
        if "correct" in results:
            names = ("correct", "is_trained_photo", "is_trained_question", "has_whole_record")
            self.labelled.append(tuple(results[name] for name in names))

    def show(self, output: Path) -> None:
        if self.problems:
            notice(
                f"{self.problems:,} rows have no prediction, and `problem` says why. The first: {self.first_problem}"
            )
        if self.labelled:
            scores, on_photos, repeated, is_whole = np.array(self.labelled, float).T
            seen = Seen.of(on_photos > 0, repeated > 0, lambda rows: 100 * scores[rows].mean(), bool(is_whole.all()))
            notice(f"{scores.mean():.2%} are right, of the {len(scores):,} that have an answer. {seen or ''}".rstrip())
        notice(f"The {self.rows:,} rows are in {output}")


def _next_batch(database: sqlite3.Connection) -> list[Key]:
    """Waiting questions, on whole photos where those fit."""
    query = f"SELECT photo, version, question FROM answers WHERE {IS_WAITING} ORDER BY photo LIMIT ?"
    keys = [dict(row) for row in database.execute(query, [QUESTIONS_IN_A_STEP + 1])]
    if len(keys) <= QUESTIONS_IN_A_STEP:
        return keys
    cut_photo = keys[-1]["photo"]
    return [key for key in keys if key["photo"] != cut_photo] or keys[:QUESTIONS_IN_A_STEP]


def _answer_batch(answerer: Answerer, keys: Sequence[Key]) -> Iterator[dict[str, object]]:
    """Each question's values for the database."""
    paths = list(dict.fromkeys(key["photo"] for key in keys))
    photos = dict(zip(paths, identify([Path(path) for path in paths], read_photo), strict=True))
    sound = [key for key in keys if not photos[key["photo"]].fault]
    answers = iter(answerer([key["photo"] for key in sound], [key["question"] for key in sound], top_k=1))
    record = answerer.model.pipeline.info.trained_on
    for key in keys:
        photo = photos[key["photo"]]
        if photo.fault:
            yield {"problem": photo.fault}
            continue
        answer = next(answers)
        yield {
            "prediction": answer.answer,
            "confidence": round(answer.confidence, 4),
            "calibrated": answer.calibrated,
            "is_trained_photo": record.has_photo(photo),
            "is_trained_question": record.has_question(photo, key["question"]),
            "has_whole_record": record.is_whole,
        }


def _results(database: sqlite3.Connection, asked: Asked) -> dict[str, object]:
    """The row's values in the database, and whether it is `correct`."""
    if asked.key is None or asked.record is None:
        return {"problem": asked.problem}
    found = database.execute(f"SELECT * FROM answers WHERE {IS_THIS}", asked.key).fetchone()
    if found is None:
        raise UserError(f"{asked.row.where} or its photo changed meanwhile. The same command answers what is new.")
    if found["problem"]:
        return {"problem": found["problem"]}
    results = dict(found) | {"calibrated": bool(found["calibrated"])}
    if asked.record.answers:
        labels = labels_of(asked.record.answers, asked.record.long_answers, asked.record.scores)
        results["correct"] = score_cell(own_score(labels, found["prediction"]))
    return results


def _is_part_of_a_model(path: Path) -> bool:
    """Not so a hidden file or bytecode, which loading or this job may write."""
    return path.is_file() and not path.name.startswith(".") and path.suffix != ".pyc"
