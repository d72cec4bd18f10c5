"""A user's table of questions, in CSV, TSV, JSON or JSON Lines, as records of text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mmf_dpt import limits
from mmf_dpt.data.questions.cell_lists import parse_list
from mmf_dpt.errors import UserError

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
DELIMITERS = ",;\t|"
ROWS_ABOVE_A_HEADER = 50

# The names of each column, in lower case and without spaces or marks. Where a table has several, the first is read.
COLUMN_NAMES = {
    "image": ("image", "imagepath", "imagefile", "imagename", "filename", "file", "photo", "picture", "img", "imageid"),
    "question": ("question", "questions", "questiontext"),
    "id": ("questionid", "qid", "id"),
    "split": ("split", "subset"),
}
ANSWER_COLUMN_NAME = re.compile(r"answers?\d*")

# A row's column names and values. Not a dict, because a name may repeat.
Cells = list[tuple[str, object]]

# Each row's place in its file, for error messages, and its cells.
Rows = Iterator[tuple[str, Cells]]


@dataclass(frozen=True)
class Record:
    """One row of the table. `id` and `split` are "" where it has none."""

    where: str  # Its file and its line or entry, for error messages.
    image: str
    question: str
    id: str
    split: str
    answers: list[str]


def read_records(path: Path) -> list[Record]:
    """The records of a table, whose suffix tells its format."""
    text = _read_text(path)
    suffix = path.suffix.lower()
    if suffix == ".json":
        rows = _json_rows(path, text)
    elif suffix == ".jsonl":
        rows = _json_lines_rows(path, text)
    else:
        rows = _delimited_rows(path, text)
    records = [_to_record(where, cells) for where, cells in rows]
    if not records:
        raise UserError(f"{path} holds no questions.")
    return records


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        valid_bytes = error.object[: error.start]
        line_number = valid_bytes.count(b"\n") + 1
        raise UserError(f"{path}, line {line_number}: this is not UTF-8 text. Save the file as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _split_lines(text: str) -> list[str]:
    """The lines, with their endings. `splitlines` would also break at characters that a question may hold."""
    return io.StringIO(text).readlines()


def _normalize_name(name: str) -> str:
    """A column's name in lower case, without spaces or marks."""
    return re.sub(r"[\W_]", "", name.casefold())


def _delimited_rows(path: Path, text: str) -> Rows:
    """The rows of a CSV or TSV file that are not blank."""
    delimiter, header_line, header = _find_header(path, text)
    width = max(position for position, name in enumerate(header, 1) if name.strip())
    body = _split_lines(text)[header_line:]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    first_line = header_line + 1  # Of the row that is read next. A quoted cell may span lines.
    try:
        for values in reader:
            where = f"{path}, line {first_line}"
            if any(value.strip() for value in values[width:]):
                raise UserError(
                    f"{where} has more cells than the header's {width}. Put a cell that holds {delimiter!r} in quotes."
                )
            if any(value.strip() for value in values):
                yield where, list(zip(header, values, strict=False))
            first_line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {first_line}: a quote is not closed, or a cell is too long ({error})."
        ) from error


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line number counted from 1, and its column names."""
    first_lines = islice(io.StringIO(text), ROWS_ABOVE_A_HEADER)
    for line_number, line in enumerate(first_lines, 1):
        for delimiter in DELIMITERS:
            header = _split_cells(line, delimiter)
            names = {_normalize_name(name) for name in header}
            if names.intersection(COLUMN_NAMES["image"]) and names.intersection(COLUMN_NAMES["question"]):
                return delimiter, line_number, header
    raise UserError(f"{path} needs a header with the columns image, question and answer. It starts {text[:60]!r}.")


def _split_cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line, or none if it cannot be parsed."""
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    try:
        return next(reader, [])
    except csv.Error:
        return []


def _json_rows(path: Path, text: str) -> Rows:
    """The rows of a list of objects, of an object that holds one such list, or of a map from ids to objects."""
    content = _parse_json(text, path, lines_above=0)
    if isinstance(content, dict):
        lists = [value for value in content.values() if isinstance(value, list)]
        if len(lists) == 1:
            content = lists[0]
        elif all(isinstance(value, dict) for value in content.values()):
            content = [{"id": key, **value} for key, value in content.items()]
    if not isinstance(content, list):
        raise UserError(f"{path} must be a list of objects, each with an image, a question and an answer.")
    for number, entry in enumerate(content, 1):
        where = f"{path}, entry {number}"
        yield where, _json_cells(entry, where)


def _json_lines_rows(path: Path, text: str) -> Rows:
    """The rows of a file with an object on each line that is not blank."""
    for lines_above, line in enumerate(_split_lines(text)):
        if line.strip():
            where = f"{path}, line {lines_above + 1}"
            entry = _parse_json(line.rstrip(), path, lines_above)
            yield where, _json_cells(entry, where)


def _parse_json(text: str, path: Path, lines_above: int) -> object:
    """The JSON value of `text`. Numbers stay text and so keep their spelling, and NaN and Infinity are None."""
    try:
        content = json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        is_too_deep = _depth(content) > limits.NESTING
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {lines_above + error.lineno}: this is not JSON ({error.msg}).") from error
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise UserError(f"{path} has lists or objects nested deeper than the limit of {limits.NESTING}.")
    return content


def _depth(value: object) -> int:
    """How many lists or objects lie inside each other."""
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _json_cells(entry: object, where: str) -> Cells:
    if not isinstance(entry, dict):
        raise UserError(f"{where} must be an object with an image, a question and an answer.")
    return list(entry.items())


def _to_record(where: str, cells: Cells) -> Record:
    """A row's record, checked against the limits on size."""
    row_length = sum(len(str(value)) for _, value in cells)
    limits.require_within(limits.ROW_CHARACTERS, row_length, "characters", where)

    cells = [(_normalize_name(name), value) for name, value in cells]
    texts = {column: _column_text(cells, column, where) for column in COLUMN_NAMES}
    for column in ("image", "question"):
        if not texts[column]:
            raise UserError(f"{where} has no {column}.")
    answers = _row_answers(cells, where)

    limits.require_question(texts["question"], f"{where}: the question")
    longest_answer = max((len(answer) for answer in answers), default=0)
    limits.require_within(limits.ANSWER_CHARACTERS, longest_answer, "characters", f"{where}: an answer")
    return Record(
        where,
        image=texts["image"],
        question=_normalize_text(texts["question"]),
        id=texts["id"],
        split=texts["split"],
        answers=answers,
    )


def _column_text(cells: Cells, column: str, where: str) -> str:
    """The text under the first of the column's names that the row has, or "" if it has none."""
    for column_name in COLUMN_NAMES[column]:
        values = [value for name, value in cells if name == column_name]
        if len(values) > 1:
            raise UserError(f"{where} has two columns for its {column}. Keep one.")
        if values:
            return _as_text(values[0], where, column)
    return ""


def _row_answers(cells: Cells, where: str) -> list[str]:
    """The answers in all of a row's answer columns, without the blank ones."""
    answers = []
    for name, value in cells:
        if not ANSWER_COLUMN_NAME.fullmatch(name):
            continue
        for item in _split_answers(name, value):
            text = _as_text(item, where, "answer")
            if answer := _normalize_text(text):
                answers.append(answer)
    return answers


def _split_answers(name: str, value: object) -> list[object]:
    """The answers in one cell.

    Its text may be a list. Only a column in the plural holds several between bars, or a list of bare numbers: one
    answer such as [2, 3] may be a place or a range.
    """
    if isinstance(value, str):
        listed = parse_list(value)
        if listed is not None and (name == "answers" or "'" in value or '"' in value):
            value = listed
        elif name == "answers":
            return list(value.split("|"))
    items = value if isinstance(value, list) else [value]
    return [item.get("answer", item) if isinstance(item, dict) else item for item in items]


def _as_text(value: object, where: str, column: str) -> str:
    """A cell's value as text. Null is "", and a boolean is spelled as in JSON."""
    if isinstance(value, dict | list):
        raise UserError(f"{where} needs text as its {column}, and has {str(value)[:60]}.")
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if not limits.is_unicode(str(value)):
        raise UserError(f"{where} has half of a character in its {column}, such as a cut emoji: {str(value)[:60]!r}.")
    return str(value).strip()


def _normalize_text(text: str) -> str:
    """The text in Unicode's composed form, with single spaces between its words."""
    composed = unicodedata.normalize("NFC", text)
    return " ".join(composed.split())
