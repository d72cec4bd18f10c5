"""Writing a table as CSV, TSV, .xlsx or JSON Lines, a row at a time. In a spreadsheet its text stays text."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from mmf_dpt import limits
from mmf_dpt.data.sheets.rows import Spelled
from mmf_dpt.errors import UserError, file_errors, join_names

Values = Sequence[object]

# A spreadsheet takes a cell that starts so for a formula. It shows one with an apostrophe in front as text.
FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
SIGNED_NUMBER = re.compile(r"[+-]\d*[.,]?\d+([eE][+-]?\d+)?%?")
# What a workbook's XML cannot hold, and the start of text that would pass for its escape of that.
NEEDS_XML_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
WORKBOOK_ROWS = 1_048_576
WORKBOOK_CELL_CHARACTERS = 32_767


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    """Write the table in the format of the path's suffix. The file appears whole."""
    require_writable_format(path)
    unfinished = path.with_name(f".{path.name}.partial")
    try:
        with file_errors(path):
            WRITERS[path.suffix.lower()](unfinished, header, rows)
            unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def require_writable_format(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise UserError(f"{path} must end in one of {join_names(WRITERS)}.")


def require_room(path: Path, number: int, values: Values, where: str) -> None:
    """Refuse a row that the format of `path` would cut. `number` counts it from 1."""
    if path.suffix.lower() == ".xlsx":
        limits.require_within(WORKBOOK_ROWS, number + 1, "rows", f"The workbook {path}")
        longest = max((len(_as_text(value)) for value in values), default=0)
        limits.require_within(WORKBOOK_CELL_CHARACTERS, longest, "characters", f"For a workbook, a cell of {where}")


def numbered_names(names: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Each name, with how often it has come before."""
    counts: Counter[str] = Counter()
    for name in names:
        yield name, counts[name]
        counts[name] += 1


def _write_delimited(delimiter: str, path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for row in chain([header], rows):
            writer.writerow(without_formula(_as_text(value)) for value in row)


def without_formula(text: str) -> str:
    """The text as a cell of a CSV file."""
    return f"'{text}" if FORMULA_START.match(text) and not SIGNED_NUMBER.fullmatch(text) else text


def _write_json_lines(path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    keys = [f"{name}.{repeats}" if repeats else name for name, repeats in numbered_names(header)]
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(dict(zip(keys, map(_as_json, row), strict=True))) + "\n")


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import Cell, WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("answers")
    sheet.freeze_panes = "A2"

    def as_cell(value: object) -> Cell:
        if isinstance(value, Spelled) and (value.number_format or str(value.value) == value[:15]):
            cell = WriteOnlyCell(sheet, value.value)
            cell.number_format = value.number_format or cell.number_format
            return cell
        if value is None or isinstance(value, int | float):
            return WriteOnlyCell(sheet, value)
        cell = WriteOnlyCell(sheet, NEEDS_XML_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", _as_text(value)))
        cell.data_type = "s"  # openpyxl would make a formula of "=1+1".
        return cell

    for row in chain([header], rows):
        sheet.append([as_cell(None if value == "" else value) for value in row])
    workbook.save(path)


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, str) else json.dumps(_as_json(value), ensure_ascii=False)


def _as_json(value: object) -> object:
    if isinstance(value, Spelled):
        return value.value if isinstance(value.value, int | float) else str(value)
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, list) else value


WRITERS: dict[str, Callable[[Path, Sequence[str], Iterable[Values]], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".xlsx": _write_workbook,
    ".jsonl": _write_json_lines,
}
