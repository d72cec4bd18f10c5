"""The stored table of each question's answer, candidates and scores, and the loop that fills it.

A run, `evaluate` and `predict` all score through it. It is a database, so memory stays flat, each image is read once
wherever its questions are, and a stopped job goes on.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any, Generic, TypeVar

import safetensors.numpy
from numpy.typing import NDArray

from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.errors import UserError, file_errors

Key = TypeVar("Key", int, str)

IS_WAITING = "fields IS NULL AND problem IS NULL"
IS_ANSWERED = "fields IS NOT NULL"
SCHEMA = f"""
    PRAGMA locking_mode = EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS entries (question PRIMARY KEY, image, fields TEXT, arrays BLOB, problem TEXT);
    CREATE INDEX IF NOT EXISTS waiting ON entries (image) WHERE {IS_WAITING};
    DELETE FROM entries WHERE NOT {IS_ANSWERED};
"""
UPDATE = "UPDATE entries SET fields = ?, arrays = ?, problem = ? WHERE question = ?"


@dataclass(frozen=True)
class Entry:
    """What is kept of one question: `fields` that JSON can hold, and any `arrays`."""

    fields: Mapping[str, Any]
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


# For each of some questions: its entry, or the reason why it has none. It advances the bar.
AnswerStep = Callable[[list[Key], ProgressBar], Iterable[Entry | str]]


class ScoreTable(Generic[Key]):
    """One job's questions and their entries. Iterating gives those in the order of their keys."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, question: Key, image: Key) -> None:
        """Let the question wait, unless it is answered already."""
        self._database.execute("INSERT OR IGNORE INTO entries (question, image) VALUES (?, ?)", (question, image))

    def fill(self, title: str, step_size: int, load: Callable[[], AnswerStep[Key]]) -> None:
        """Answer all that waits, image by image, by the step that `load` gives. Each step is saved."""
        self._database.commit()
        waiting = self._count(IS_WAITING)
        done = self._count(IS_ANSWERED)
        if done:
            notice(f"Going on after the {done:,} questions that are answered already.")
        if not waiting:
            return
        answer = load()
        with ProgressBar(title, done + waiting, done) as bar:
            while questions := self._next_step(step_size):
                answered = list(zip(questions, answer(questions, bar), strict=True))
                self._database.executemany(UPDATE, starmap(_as_update, answered))
                self._database.commit()

    def get(self, question: Key) -> Entry | str | None:
        """The question's entry, or the reason why it has none. None if it was not added."""
        query = "SELECT problem, fields, arrays FROM entries WHERE question = ?"
        row = self._database.execute(query, [question]).fetchone()
        return row and (row[0] or _entry(*row[1:]))

    def __iter__(self) -> Iterator[Entry]:
        query = f"SELECT fields, arrays FROM entries WHERE {IS_ANSWERED} ORDER BY question"
        return (_entry(*row) for row in self._database.execute(query))

    @property
    def has_problems(self) -> bool:
        return self._count("problem IS NOT NULL") > 0

    def _count(self, condition: str) -> int:
        return self._database.execute(f"SELECT COUNT(*) FROM entries WHERE {condition}").fetchone()[0]

    def _next_step(self, size: int) -> list[Key]:
        """Waiting questions, on whole images where those fit."""
        query = f"SELECT question, image FROM entries WHERE {IS_WAITING} ORDER BY image, rowid LIMIT ?"
        rows = self._database.execute(query, [size + 1]).fetchall()
        cut_image = rows[-1][1] if len(rows) > size else None
        on_whole_images = [question for question, image in rows if image != cut_image]
        return on_whole_images or [question for question, _ in rows[:size]]


@contextmanager
def open_table(path: Path, locks: bool = True) -> Iterator[ScoreTable[Any]]:
    """The table in this file, for one job at a time. The file stays only if the job stops with answers in it.

    A job that holds the whole folder needs no `locks`, which some clusters' file systems lack.
    """
    with file_errors(path):
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
    address = f"{path.absolute().as_uri()}?nolock={int(not locks)}"
    try:
        with closing(sqlite3.connect(address, timeout=0, uri=True)) as database:
            database.executescript(SCHEMA)
            table: ScoreTable[Any] = ScoreTable(database)
            try:
                yield table
            except UserError:
                if not any(table):
                    path.unlink()
                raise
            path.unlink()
    except sqlite3.Error as error:
        is_held = "locked" in str(error)
        raise UserError("The same job is running already." if is_held else f"{path}: {error}.") from error


def _as_update(question: int | str, entry: Entry | str) -> tuple[object, ...]:
    if isinstance(entry, str):
        return None, None, entry, question
    return json.dumps(entry.fields), safetensors.numpy.save(entry.arrays) if entry.arrays else None, None, question


def _entry(fields: str, arrays: bytes | None) -> Entry:
    return Entry(json.loads(fields), safetensors.numpy.load(arrays) if arrays else {})
