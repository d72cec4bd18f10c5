"""Tables in CSV, TSV, JSON and JSON Lines. All but JSON are read a row at a time."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from mmf_dpt import limits
from mmf_dpt.data.sheets.cell_lists import SPELLED_NUMBERS, depth_of
from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.nesting import records_in
from mmf_dpt.data.sheets.rows import ROWS_ABOVE_A_HEADER, SheetRow, no_header_error, without_apostrophe
from mmf_dpt.errors import UserError

DELIMITERS = ",;\t|"
CHARACTERS_WITH_THE_FIRST_KEYS = 200_000


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            line = next(number for number, text in enumerate(file, 1) if not limits.is_unicode(text))
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def delimited_rows(path: Path, columns: Columns) -> Iterator[SheetRow]:
    """The rows of a CSV or TSV file."""
    with _open_text(path) as file:
        first_lines = list(islice(file, ROWS_ABOVE_A_HEADER))
        delimiter, header_line, header = _find_header(path, first_lines, columns)
        body = chain(first_lines[header_line:], file)
        csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
        reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = header_line + 1  # Of the row that is read next. A quoted cell may span lines.
        try:
            for values in reader:
                if any(value.strip() for value in values):
                    padded = chain(map(without_apostrophe, values), [""] * len(header))
                    problem = _split_cell_problem(header, values, delimiter, columns)
                    yield SheetRow(f"{path}, line {line}", list(zip(header, padded, strict=False)), problem)
                line = header_line + reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{path}, line {line}: a quote is not closed, or a cell is too long ({error}).") from error


def _find_header(path: Path, lines: list[str], columns: Columns) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line number counted from 1, and its column names."""
    tried = []
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            names = _split_cells(line, delimiter)
            if columns.is_header(names):
                width = max(place for place, name in enumerate(names, 1) if name.strip())
                return delimiter, number, list(map(without_apostrophe, names[:width]))
            tried.append(names)
    raise no_header_error(path, tried, columns)


def _split_cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line, or none if it cannot be parsed."""
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    try:
        return next(reader, [])
    except csv.Error:
        return []


def _split_cell_problem(header: list[str], values: list[str], delimiter: str, columns: Columns) -> str | None:
    """The sign, if there is one, of a delimiter in a cell that lacks its quotes."""
    advice = f"Put a cell that holds {delimiter!r} in quotes."
    if any(value.strip() for value in values[len(header) :]):
        return f"has more cells than the header's {len(header)}. {advice}"
    after_question = min(columns.find("question", header), default=len(values)) + 1
    if after_question < len(values) and after_question in columns.find("answer", header):
        question, answer = values[after_question - 1 : after_question + 1]
        has_moved_on = any(value.strip() for value in values[after_question + 1 :])
        if has_moved_on and "?" not in question and re.search(r"\w\?\s*$", answer):
            return f"has the answer {answer[:60]!r}, which looks like the end of its question. {advice}"
    return None


def json_rows(path: Path, columns: Columns) -> Iterator[SheetRow]:
    """The rows of a file's records. A file of JSON Lines may have this suffix too."""
    with _open_text(path) as file:
        text = file.read()
    if re.match(r"\s*\{.*\}\s*\n\s*\{", text):
        yield from _object_lines(path, io.StringIO(text))
        return
    content = records_in(_parse_json(text, path, lines_above=0), path, columns)
    for number, entry in enumerate(content, 1):
        yield _object_row(f"{path}, entry {number}", entry)


def json_lines_rows(path: Path, _: Columns) -> Iterator[SheetRow]:
    """The rows of a file with an object on each line that is not blank."""
    with _open_text(path) as file:
        yield from _object_lines(path, file)


def first_json_keys(path: Path) -> list[str]:
    """The keys near the start of a JSON file, which tell what it holds without parsing it."""
    with _open_text(path) as file:
        return re.findall(r'"([^"\\]{1,60})"\s*:', file.read(CHARACTERS_WITH_THE_FIRST_KEYS))


def _object_lines(path: Path, lines: Iterable[str]) -> Iterator[SheetRow]:
    for lines_above, line in enumerate(lines):
        if line.strip():
            yield _object_row(f"{path}, line {lines_above + 1}", _parse_json(line.rstrip(), path, lines_above))


def _object_row(where: str, entry: object) -> SheetRow:
    if not isinstance(entry, dict):
        raise UserError(f"{where} must be an object with an image, a question and an answer.")
    return SheetRow(where, list(entry.items()))


def _parse_json(text: str, path: Path, lines_above: int) -> object:
    """The JSON value of `text`. Numbers keep their spelling, and NaN and Infinity are None."""
    try:
        content = json.loads(text, parse_constant=lambda _: None, **SPELLED_NUMBERS)
        is_too_deep = depth_of(content) > limits.NESTING
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {lines_above + error.lineno}: this is not JSON ({error.msg}).") from error
    except ValueError as error:
        raise UserError(f"{path} has a number of thousands of digits.") from error
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise UserError(f"{path} has lists or objects nested deeper than the limit of {limits.NESTING}.")
    return content
