"""Tables in .xlsx workbooks. A cell is read as the sheet shows it, so that 5% is not 0.05."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from difflib import get_close_matches
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from mmf_dpt.data.questions.split_names import split_in_name
from mmf_dpt.data.sheets.columns import Columns, normalize_name
from mmf_dpt.data.sheets.rows import ROWS_ABOVE_A_HEADER, Cells, SheetPlace, SheetRow, Spelled, no_header_error
from mmf_dpt.errors import UserError, damaged_file, join_names

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet
    from ssf import SSF

# A row is read no further than this, and than so far beyond its header. A format may reach a sheet's last column.
WIDEST_HEADER = 2048
COLUMNS_BEYOND_THE_HEADER = 32


@dataclass(frozen=True)
class _Table:
    """A sheet that has a header."""

    sheet: "ReadOnlyWorksheet"
    header_line: int
    header: list[str]


def workbook_rows(path: Path, columns: Columns) -> Iterator[SheetRow]:
    """The rows of the one sheet that has questions, or of a sheet for each split."""
    from openpyxl import load_workbook

    warnings.filterwarnings("ignore", module="openpyxl")  # Of styles and extensions, which are not read.
    with damaged_file(path, "a workbook"), closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        tables, notices = _find_tables(path, sheets, columns)
        for table in tables:
            split = split_in_name(table.sheet.title) if len(tables) > 1 else ""
            if split is None:
                titles = join_names(other.sheet.title for other in tables)
                raise UserError(f"{path} has questions in the sheets {titles}. Keep one, or name each after its split.")
            for row in _rows(path, table, columns):
                yield replace(row, split=split, notices=notices)
                notices = []


def _find_tables(path: Path, sheets: list["ReadOnlyWorksheet"], columns: Columns) -> tuple[list[_Table], list[str]]:
    """The sheets that have a header, and a notice of any others. One that was meant to have a header is an error."""
    tables = []
    others: dict[str, list[list[str]]] = {}
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs write wrong ones, and rows would be lost.
        first_rows = []
        for number, cells in enumerate(sheet.iter_rows(max_row=ROWS_ABOVE_A_HEADER, max_col=WIDEST_HEADER), 1):
            first_rows.append(_without_blank_end([_shown(cell) for cell in cells]))
            if columns.is_header(first_rows[-1]):
                tables.append(_Table(sheet, number, first_rows[-1]))
                break
        else:
            others[sheet.title] = list(filter(None, first_rows))
    if not tables:
        raise no_header_error(path, list(chain.from_iterable(others.values())), columns)
    for title, rows in others.items():
        if rows and (split_in_name(title) or any(_is_nearly_a_header(row, columns) for row in rows)):
            raise no_header_error(f"{path}, sheet {title}", rows, columns)
    unread = [title for title, rows in others.items() if rows]
    return tables, [f"{path}: no questions are read from the sheets {join_names(unread)}."] if unread else []


def _is_nearly_a_header(names: list[str], columns: Columns) -> bool:
    """Whether it has the image's or the question's column, and a misspelling of the other's name."""
    missing = [role for role in ("image", "question") if not columns.find(role, names)]
    return len(missing) == 1 and bool(get_close_matches(missing[0], list(map(normalize_name, names)), cutoff=0.75))


def _rows(path: Path, table: _Table, columns: Columns) -> Iterator[SheetRow]:
    """A cell that is merged over several rows counts in each."""
    from mmf_dpt.data.sheets.workbook_xml import read_marks

    title = table.sheet.title
    marks = read_marks(path, title)
    first = table.header_line + 1
    slots = columns.slots(table.header)
    read = [*columns.find("image", table.header), *chain(*(chain(s.question, s.answers, s.choices) for s in slots))]
    merged: dict[int, tuple[str, int]] = {}  # By a column's index: the value, and the last line that has it.
    lines = table.sheet.iter_rows(min_row=first, max_col=len(table.header) + COLUMNS_BEYOND_THE_HEADER)
    for number, cells in enumerate(lines, first):
        values = [_shown(cell) for cell in cells]
        is_blank = not any(map(str.strip, values))
        for index, value in enumerate(values if marks.merged_down else ()):
            if last_line := marks.merged_down.get((number, index + 1)):
                merged[index] = (value, last_line)
        for index, (value, last_line) in merged.items():
            values[index] = value if number <= last_line else values[index]
        problems = [
            f"has the spreadsheet's error {cells[index].value} in a cell."
            for index in read
            if cells[index].data_type == "e"
        ]
        if any((number, index + 1) in marks.uncomputed for index in read):
            problems.append("has a formula without its result. Open the workbook in a spreadsheet, and save it.")
        if is_blank and not problems:
            continue
        width = len(_without_blank_end(values))
        named = list(zip_longest(table.header, values, fillvalue=""))
        indices = [index for index, (name, _) in enumerate(named) if name or index < width]
        kept: Cells = [named[index] for index in indices]
        place = SheetPlace(title, table.header_line, number, table.header, [index + 1 for index in indices])
        yield SheetRow(f"{path}, sheet {title}, row {number}", kept, problems[0] if problems else None, place=place)


def _without_blank_end(values: list[str]) -> list[str]:
    return values[: max((number for number, value in enumerate(values, 1) if value.strip()), default=0)]


def _shown(cell: "ReadOnlyCell") -> str:
    """A date is given as YYYY-MM-DD, as the way that a sheet shows one depends on its reader's country."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _unescaped(value)
    if isinstance(value, bool):
        return Spelled(str(value).lower(), value)
    if isinstance(value, datetime) and value.time() == time():
        return Spelled(str(value.date()), value)
    if isinstance(value, date):
        return Spelled(str(value), value)
    plain = f"{value:.15g}" if isinstance(value, float) else str(value)
    if cell.number_format in ("General", "@"):
        return Spelled(plain, value)
    return Spelled(" ".join(_number_formats().format(cell.number_format, value).split()) or plain, value)


def _unescaped(text: str) -> str:
    from openpyxl.utils.escape import unescape

    return unescape(text) if "_x" in text else text


@cache
def _number_formats() -> "SSF":
    from ssf import SSF

    return SSF(locale_support=False, errors="ignore")
