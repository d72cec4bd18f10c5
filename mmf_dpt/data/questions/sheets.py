"""A user's table of questions, in CSV, TSV, JSON or JSON Lines, as records of text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from mmf_dpt import limits
from mmf_dpt.errors import UserError

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
DELIMITERS = ",;\t|"
ROWS_ABOVE_A_HEADER = 50

# The names of each column, in lower case and without spaces or marks. Where a table has several, the first is read.
NAMES = {
    "image": ("image", "imagepath", "imagefile", "imagename", "filename", "file", "photo", "picture", "img", "imageid"),
    "question": ("question", "questions", "questiontext"),
    "id": ("questionid", "qid", "id"),
    "split": ("split", "subset"),
}
ANSWER_NAME = re.compile(r"answers?\d*")

# Numbers keep their spelling.
AS_TEXT: dict[str, Any] = {"parse_int": str, "parse_float": str, "parse_constant": lambda _: None}


@dataclass(frozen=True)
class Record:
    where: str
    image: str
    question: str
    id: str
    split: str
    answers: list[str]


def read_records(path: Path) -> list[Record]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    read = {".json": _json_rows, ".jsonl": _json_lines}.get(path.suffix.lower(), _delimited_rows)
    if not (records := [_record(where, cells) for where, cells in read(path, text)]):
        raise UserError(f"{path} holds no questions.")
    return records


Rows = Iterator[tuple[str, list[tuple[str, Any]]]]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _delimited_rows(path: Path, text: str) -> Rows:
    delimiter, above, header = _find_header(path, text)
    reader, line = csv.reader(_lines(text)[above:], delimiter=delimiter, skipinitialspace=True, strict=True), above + 1
    width = max(place for place, name in enumerate(header) if name.strip()) + 1
    try:
        for cells in reader:
            where, line = f"{path}, line {line}", above + reader.line_num + 1
            if any(map(str.strip, cells[width:])):
                raise UserError(
                    f"{where} has more cells than the header's {width}. Put a cell that holds {delimiter!r} in quotes."
                )
            if any(map(str.strip, cells)):
                yield where, list(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: a quote is not closed, or a cell is too long ({error}).") from error


def _lines(text: str) -> list[str]:
    """`splitlines` would also break at characters that a question may hold."""
    return io.StringIO(text).readlines()


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines up to the header's end, and its cells."""
    for number, line in enumerate(islice(io.StringIO(text), ROWS_ABOVE_A_HEADER), 1):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if all({*map(_plain, cells)} & {*NAMES[column]} for column in ("image", "question")):
                    return delimiter, number, cells
    raise UserError(f"{path} needs a header with the columns image, question and answer. It starts {text[:60]!r}.")


def _json_rows(path: Path, text: str) -> Rows:
    content = _parse(text, path, 0)
    if isinstance(content, dict) and len(lists := [value for value in content.values() if type(value) is list]) == 1:
        content = lists[0]
    elif isinstance(content, dict) and all(isinstance(value, dict) for value in content.values()):
        content = [{"id": key, **value} for key, value in content.items()]
    if not isinstance(content, list):
        raise UserError(f"{path} must be a list of objects, each with an image, a question and an answer.")
    return (_object(f"{path}, entry {number}", entry) for number, entry in enumerate(content, 1))


def _json_lines(path: Path, text: str) -> Rows:
    for above, line in enumerate(_lines(text)):
        if line.strip():
            yield _object(f"{path}, line {above + 1}", _parse(line.rstrip(), path, above))


def _parse(text: str, path: Path, above: int) -> Any:
    try:
        return json.loads(text, **AS_TEXT)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {above + error.lineno}: this is not JSON ({error.msg}).") from error


def _object(where: str, entry: object) -> tuple[str, list[tuple[str, Any]]]:
    if not isinstance(entry, dict):
        raise UserError(f"{where} must be an object with an image, a question and an answer.")
    return where, list(entry.items())


def _record(where: str, cells: Sequence[tuple[str, Any]]) -> Record:
    limits.require_within(limits.ROW_CHARACTERS, sum(len(str(value)) for _, value in cells), "characters", where)
    cells, found = [(_plain(name), value) for name, value in cells], {}
    for column, names in NAMES.items():
        first = next(filter(None, ([value for own, value in cells if own == name] for name in names)), [None])
        if len(first) > 1:
            raise UserError(f"{where} has two columns for its {column}. Keep one.")
        found[column] = _text(first[0], where, column)
    for column in ("image", "question"):
        if not found[column]:
            raise UserError(f"{where} has no {column}.")
    given = (item for name, value in cells if ANSWER_NAME.fullmatch(name) for item in _answers(name, value))
    answers = [text for item in given if (text := _tidy(_text(item, where, "answer")))]
    limits.require_question(found["question"], f"{where}: the question")
    limits.require_within(
        limits.ANSWER_CHARACTERS, max(map(len, answers), default=0), "characters", f"{where}: an answer"
    )
    return Record(where, **{**found, "question": _tidy(found["question"])}, answers=answers)


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _answers(name: str, value: Any) -> Iterable[Any]:
    """Only a column in the plural holds several in its text: between bars, or as the list that pandas writes."""
    if name == "answers" and isinstance(value, str):
        if listed := re.fullmatch(r"""\s*\[((?:\s*(?:"[^"\\]*"|'[^'\\]*')\s*,?)*)\]\s*""", value):
            return [item[1:-1] for item in re.findall(r""""[^"]*"|'[^']*'""", listed[1])]
        return value.split("|")
    items = value if isinstance(value, list) else [value]
    return (item.get("answer", item) if isinstance(item, dict) else item for item in items)


def _text(value: object, where: str, column: str) -> str:
    if isinstance(value, dict | list):
        raise UserError(f"{where} needs text as its {column}, and has {str(value)[:60]}.")
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value).strip()
