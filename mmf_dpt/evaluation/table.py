"""The stored table of each question's answer, candidates and scores, and the loop that fills it.

It is a database, so memory stays flat, each image is read once wherever its rows are, and a stopped job goes on.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from mmf_dpt.answering.batching import QUESTIONS_ON_ONE_IMAGE
from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.errors import UserError
from mmf_dpt.model.answers import Answer

QUESTIONS_IN_A_STEP = QUESTIONS_ON_ONE_IMAGE  # Between two saves.
SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS results (
        photo TEXT, image_id TEXT, version TEXT, question TEXT, choices TEXT, result TEXT, problem TEXT,
        PRIMARY KEY (photo, image_id, version, question, choices)
    );
    CREATE INDEX IF NOT EXISTS waiting ON results (photo, image_id) WHERE result IS NULL AND problem IS NULL;
"""
IS_WAITING = "result IS NULL AND problem IS NULL"
IS_THIS = "photo = ? AND image_id = ? AND version = ? AND question = ? AND choices = ?"


class Key(NamedTuple):
    """A question on an image. The `photo` is its path, or "" if it has only features. `version` changes with either."""

    photo: str
    image_id: str
    version: str
    question: str
    choices: str = "[]"  # In JSON.


@dataclass(frozen=True)
class Result:
    """A model's answer, and what its record of training says of the question."""

    answer: Answer
    is_trained_photo: bool
    is_trained_question: bool
    has_whole_record: bool


# For each of some questions: its result, or the reason why it has none.
AnswerStep = Callable[[Sequence[Key]], Iterable[Result | str]]


class ScoreTable:
    """One job's questions and results."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    @contextmanager
    def at(cls, path: Path) -> Iterator["ScoreTable"]:
        """The table in this file, for one job at a time. The file stays only if the job stops with answers in it."""
        try:
            path.absolute().parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=0)) as database:
                database.executescript(SCHEMA)
                database.execute("DELETE FROM results WHERE result IS NULL")
                table = cls(database)
                try:
                    yield table
                except UserError:
                    if not table._count("result IS NOT NULL"):
                        path.unlink()
                    raise
                path.unlink()
        except (sqlite3.Error, OSError) as error:
            raise UserError(
                "The same job is running already." if "locked" in str(error) else f"{path}: {error}."
            ) from error

    def add(self, key: Key) -> None:
        """Let the question wait, unless it is answered already."""
        self._database.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, NULL, NULL)", key)

    def fill(self, load: Callable[[], AnswerStep]) -> None:
        """Answer all that waits, by the step that `load` gives. Each step is saved."""
        self._database.commit()
        waiting = self._count(IS_WAITING)
        done = self._count("result IS NOT NULL")
        if done:
            notice(f"Going on after the {done:,} questions that are answered already.")
        if not waiting:
            return
        answer = load()
        with ProgressBar("Answering", done + waiting, done) as bar:
            while keys := self._next_step():
                for key, result in zip(keys, answer(keys), strict=True):
                    values = (None, result) if isinstance(result, str) else (json.dumps(asdict(result)), None)
                    self._database.execute(f"UPDATE results SET result = ?, problem = ? WHERE {IS_THIS}", values + key)
                self._database.commit()
                bar.advance(len(keys))

    def get(self, key: Key) -> Result | str | None:
        """The question's result, or the reason why it has none. None if it was not added."""
        row = self._database.execute(f"SELECT result, problem FROM results WHERE {IS_THIS}", key).fetchone()
        if row is None:
            return None
        stored, problem = row
        if problem:
            return problem
        fields = json.loads(stored)
        return Result(**{**fields, "answer": Answer.from_json(fields["answer"])})

    @property
    def has_problems(self) -> bool:
        return self._count("problem IS NOT NULL") > 0

    @property
    def is_calibrated(self) -> bool:
        """Whether all confidences are."""
        return not self._count("NOT json_extract(result, '$.answer.calibrated')")

    def _count(self, condition: str) -> int:
        return self._database.execute(f"SELECT COUNT(*) FROM results WHERE {condition}").fetchone()[0]

    def _next_step(self) -> list[Key]:
        """Waiting questions, on whole images where those fit."""
        columns = ", ".join(Key._fields)
        query = f"SELECT {columns} FROM results WHERE {IS_WAITING} ORDER BY photo, image_id LIMIT ?"
        keys = [Key(*row) for row in self._database.execute(query, [QUESTIONS_IN_A_STEP + 1])]
        if len(keys) <= QUESTIONS_IN_A_STEP:
            return keys
        cut_image = keys[-1].image_id
        return [key for key in keys if key.image_id != cut_image] or keys[:QUESTIONS_IN_A_STEP]
