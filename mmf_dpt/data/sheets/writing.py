"""Writing a table as CSV, TSV, .xlsx, JSON Lines or parquet. In a spreadsheet its text stays text."""

import csv
import errno
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq

from mmf_dpt import limits
from mmf_dpt.data.sheets.rows import Spelled, without_formula
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.atomic import atomic_file

Values = Sequence[object]

WORKBOOK_ROWS = 1_048_576
WORKBOOK_CELL_CHARACTERS = 32_767


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    """Write the table in the format of the path's suffix. The file appears whole."""
    require_writable_format(path)
    with atomic_file(path) as unfinished:
        WRITERS[path.suffix.lower()](unfinished, header, rows)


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


def _write_json_lines(path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    keys = _distinct_names(header)
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(dict(zip(keys, map(_as_json, row), strict=True))) + "\n")


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    """One sheet, whose first row stays in view."""
    from lxml.etree import SerialisationError
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    from mmf_dpt.data.sheets.workbook_xml import escaped

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("answers")
    sheet.freeze_panes = "A2"

    def as_cell(value: object) -> object:
        if isinstance(value, Spelled) and isinstance(value.value, int | float) and str(value.value) == value[:15]:
            return value.value
        if value is None or isinstance(value, int | float):
            return value
        cell = WriteOnlyCell(sheet, escaped(_as_text(value)))
        cell.data_type = "s"  # So that "=1+1" is no formula.
        return cell

    try:
        with closing(sheet):
            for row in chain([header], rows):
                sheet.append([as_cell(value) for value in row])
    except SerialisationError as error:  # Such as IO_ENOSPC, for the temporary file that holds the rows.
        number = getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
        raise OSError(number, os.strerror(number), gettempdir()) from error
    workbook.save(path)


def _write_parquet(path: Path, header: Sequence[str], rows: Iterable[Values]) -> None:
    """A column that holds only numbers or only booleans keeps that type. Any other is text."""
    columns = {}
    for name, values in zip(_distinct_names(header), zip(*rows, strict=True), strict=True):
        typed = [None if value == "" else _as_json(value) for value in values]
        kinds = {type(value) for value in typed if value is not None}
        is_typed = kinds in ({bool}, {int}, {float}, {int, float}) and all(
            abs(cast(float, each)) < 2**53 for each in typed if each
        )
        columns[name] = typed if is_typed else [None if value is None else _as_text(value) for value in values]
    with path.open("wb") as file:
        pq.write_table(pa.table(columns), file)


def _distinct_names(header: Sequence[str]) -> list[str]:
    return [f"{name}.{repeats}" if repeats else name for name, repeats in numbered_names(header)]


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
    ".parquet": _write_parquet,
}
