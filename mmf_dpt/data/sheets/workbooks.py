"""Tables in .xlsx workbooks. A cell is read as the sheet shows it, so that 5% is not 0.05."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from mmf_dpt.data.questions.split_names import split_in_name
from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.rows import ROWS_ABOVE_A_HEADER, SheetRow, Spelled, no_header_error
from mmf_dpt.errors import UserError, damaged_file, join_names

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# Such as 000, #,##0.00, 0% and 0.0 "cm". A number in any other format is read plainly.
NUMBER_FORMAT = re.compile(r"(?P<before>[^#0]*)(?P<whole>[#,]*0+)(?:\.(?P<decimals>0+))?(?P<after>[^#0?]*)")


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
        tables = _find_tables(path, sheets, columns)
        for table in tables:
            split = split_in_name(table.sheet.title) if len(tables) > 1 else ""
            if split is None:
                titles = join_names(other.sheet.title for other in tables)
                raise UserError(f"{path} has questions in the sheets {titles}. Keep one, or name each after its split.")
            yield from _rows(f"{path}, sheet {table.sheet.title}", table, split, columns)


def _find_tables(path: Path, sheets: list["ReadOnlyWorksheet"], columns: Columns) -> list[_Table]:
    tables = []
    tried = []
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs write wrong ones, and rows would be lost.
        for number, cells in enumerate(islice(sheet.iter_rows(), ROWS_ABOVE_A_HEADER), 1):
            names = [str(_shown(cell)) for cell in cells]
            if columns.is_header(names):
                tables.append(_Table(sheet, number, names))
                break
            tried.append(names)
    if not tables:
        raise no_header_error(path, tried, columns)
    return tables


def _rows(place: str, table: _Table, split: str, columns: Columns) -> Iterator[SheetRow]:
    first = table.header_line + 1
    read = {index for role in ("image", "question", "answer") for index in columns.find(role, table.header)}
    for number, cells in enumerate(table.sheet.iter_rows(min_row=first), first):
        values = [_shown(cell) for cell in cells]
        while values and not values[-1].strip():
            values.pop()
        if not values:
            continue
        errors = [cell.value for index, cell in enumerate(cells) if cell.data_type == "e" and index in read]
        problem = f"has the spreadsheet's error {errors[0]} in a cell." if errors else None
        names = table.header + [""] * (len(values) - len(table.header))
        named = list(zip(names, chain(values, [""] * len(names)), strict=False))
        kept = [(name, value) for index, (name, value) in enumerate(named) if name or index < len(values)]
        yield SheetRow(f"{place}, row {number}", list(kept), problem, split)


def _shown(cell: "ReadOnlyCell") -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return Spelled(str(value).lower(), value)
    if isinstance(value, int | float):
        return Spelled(_format_number(value, cell.number_format), value, cell.number_format)
    is_a_day = isinstance(value, datetime) and value.time() == time()
    text = str(value.date() if is_a_day else value)
    if isinstance(value, time) and "s" not in cell.number_format:
        text = text[:5] if "hh" in cell.number_format else f"{value.hour}:{value.minute:02}"
    return Spelled(text, value, cell.number_format)


def _format_number(value: float, number_format: str) -> str:
    for_positives = number_format.partition(";")[0]
    without_spacing = re.sub(r"[_*].|\[[^$\]]*\]", "", for_positives)
    pattern = NUMBER_FORMAT.fullmatch(re.sub(r"\[\$([^-\]]*)[^\]]*\]", r"\1", without_spacing))
    if pattern is None:
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    before, after = (re.sub(r'["\\]', "", pattern[side]) for side in ("before", "after"))
    scaled = abs(value) * (100 if "%" in after else 1)
    decimals = len(pattern["decimals"] or "")
    width = pattern["whole"].count("0") + (decimals and decimals + 1)
    grouping = "," if "," in pattern["whole"] else ""
    return f"{'-' * (value < 0)}{before}{scaled:0{width}{grouping}.{decimals}f}{after}".strip()
