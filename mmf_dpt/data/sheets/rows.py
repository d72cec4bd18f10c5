"""A table's rows, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass

from mmf_dpt.data.sheets.columns import Columns, describe_columns
from mmf_dpt.errors import UserError

ROWS_ABOVE_A_HEADER = 50

# A row's column names and values. Not a dict, because a name may repeat.
Cells = list[tuple[str, object]]


class Spelled(str):
    """A number or a date as its file shows it. A format that has types gets its `value` back."""

    value: object
    number_format: str | None  # A workbook's.

    def __new__(cls, text: str, value: object = None, number_format: str | None = None) -> "Spelled":
        spelled = super().__new__(cls, text)
        spelled.value = value
        spelled.number_format = number_format
        return spelled


@dataclass(frozen=True)
class SheetRow:
    """One row that is not blank."""

    where: str  # Its file and its line or entry, for error messages.
    cells: Cells
    problem: str | None = None  # Why its cells cannot be trusted.
    split: str = ""  # In a workbook with a sheet for each split.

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
        f"{place} needs a header with the columns image, question and answer. {describe_columns(names)}"
    )
