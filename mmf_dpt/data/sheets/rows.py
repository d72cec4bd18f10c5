"""A table's rows, whatever its format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mmf_dpt.data.sheets.columns import Columns, describe_columns
from mmf_dpt.errors import UserError

ROWS_ABOVE_A_HEADER = 50

# A spreadsheet takes a cell of a CSV file that starts so for a formula. With an apostrophe in front it is text.
FORMULA_START = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
SIGNED_NUMBER = re.compile(r"[+-]\d*[.,]?\d+([eE][+-]?\d+)?%?")

# A row's column names and values. Not a dict, because a name may repeat.
Cells = list[tuple[str, object]]


class Spelled(str):
    """A number or a date as its file shows it. A format that has types gets its `value` back."""

    value: object

    def __new__(cls, text: str, value: object = None) -> "Spelled":
        spelled = super().__new__(cls, text)
        spelled.value = value
        return spelled


@dataclass(frozen=True)
class SheetPlace:
    """Where a row is in a workbook. Lines count from 1."""

    sheet: str
    header_line: int
    line: int
    header: Sequence[str]  # The name in each of the sheet's columns.
    columns: Sequence[int]  # The column of each of the row's cells.


@dataclass(frozen=True)
class SheetRow:
    """One row that is not blank."""

    where: str  # Its file and its line or entry, for error messages.
    cells: Cells
    problem: str | None = None  # Why its cells cannot be trusted.
    split: str = ""  # In a workbook with a sheet for each split.
    place: SheetPlace | None = None
    notices: Sequence[str] = ()  # On its whole file, in the first row.

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.cells]


class NoHeaderError(UserError):
    """A table that is whole, but has no columns for an image and a question."""


def no_header_error(place: object, rows: Sequence[Sequence[str]], columns: Columns) -> NoHeaderError:
    """The error for a table none of whose first `rows` is a header. It lists the likeliest of them."""

    def likeness(row: Sequence[str]) -> tuple[int, int]:
        return sum(bool(columns.find(role, row)) for role in ("image", "question", "answer")), len(row)

    names = max(rows, key=likeness, default=[])
    return NoHeaderError(
        f"{place} needs a header with the columns image, question and answer, "
        f"or image and a column for each question. {describe_columns(names)}"
    )


def without_formula(text: str) -> str:
    """The text as a cell of a CSV file. `without_apostrophe` gives it back."""
    return f"'{text}" if FORMULA_START.match(text) and not SIGNED_NUMBER.fullmatch(text) else text


def without_apostrophe(cell: str) -> str:
    """The text in a cell of a CSV file."""
    return cell[1:] if cell.startswith("'") and FORMULA_START.match(cell) else cell
