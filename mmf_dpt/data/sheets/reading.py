"""The rows of a table in any format, which its suffix tells."""

from collections.abc import Iterator
from pathlib import Path

from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.parquet import arrow_rows
from mmf_dpt.data.sheets.rows import NoHeaderError, SheetRow
from mmf_dpt.data.sheets.text_files import delimited_rows, first_json_keys, json_lines_rows, json_rows
from mmf_dpt.data.sheets.workbooks import workbook_rows
from mmf_dpt.errors import UserError, file_errors, join_names

READERS = {
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    ".json": json_rows,
    ".jsonl": json_lines_rows,
    ".xlsx": workbook_rows,
    ".parquet": arrow_rows,
    ".arrow": arrow_rows,
}


def read_rows(path: Path, columns: Columns) -> Iterator[SheetRow]:
    """The table's rows. It must have some."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise UserError(f"{path} is in none of the formats {join_names(READERS)}. Save it as one of those.")
    is_empty = True
    with file_errors(path):
        for row in reader(path, columns):
            is_empty = False
            yield row
    if is_empty:
        raise UserError(f"{path} holds no questions.")


def first_column_names(path: Path, columns: Columns) -> list[str] | None:
    """A quick look at a file that may hold no questions. None if it cannot be read."""
    try:
        if path.suffix.lower() == ".json":
            return first_json_keys(path)
        return next(read_rows(path, columns)).names
    except NoHeaderError:
        return []
    except UserError:
        return None
