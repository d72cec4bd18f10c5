"""A table again, with columns added. In its own format a workbook or a parquet file stays as it is otherwise."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from mmf_dpt.console import notice
from mmf_dpt.data.sheets import parquet
from mmf_dpt.data.sheets.rows import SheetRow
from mmf_dpt.data.sheets.writing import numbered_names, write_sheet
from mmf_dpt.errors import join_names
from mmf_dpt.files.atomic import atomic_file

EARLIER = "earlier_"


@dataclass(frozen=True)
class Extended:
    """A row of the table with its `number` from 0, its `new` values, and texts for its empty cells by their places."""

    row: SheetRow
    number: int
    new: Sequence[Any]
    filled: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TableCopy:
    """The `table`, whose columns are `own`, with the `added` ones after those.

    `own` has each name with how often it came before. One that is added too gets "earlier_" in front.
    """

    table: Path
    own: Sequence[tuple[str, int]]
    added: pa.Schema
    moves_rows: bool = False  # Whether rows are repeated or reordered, which a workbook's own copy cannot show.

    def write(self, output: Path, rows: Iterable[Extended]) -> None:
        names = [name for name, _ in self.own]
        if taken := [name for name in names if name in self.added.names]:
            notice(f"The table's own {join_names(taken)} get '{EARLIER}' in front of their names.")
        header = [self._renamed(name) for name in names]
        formats = {self.table.suffix.lower(), output.suffix.lower()}
        if formats == {".xlsx"} and not self.moves_rows:
            self._write_workbook(output, rows)
        elif formats == {".parquet"}:
            self._write_parquet(output, header, rows)
        else:
            write_sheet(output, [*header, *self.added.names], ([*self._cells(each), *each.new] for each in rows))

    def _renamed(self, name: str) -> str:
        """A name of the table's, as the copy has it."""
        if name not in self.added.names:
            return name
        while name in self.added.names or (name, 0) in self.own:
            name = EARLIER + name
        return name

    def _cells(self, extended: Extended) -> list[object]:
        values = (extended.filled.get(place, value) for place, (_, value) in enumerate(extended.row.cells))
        cells = dict(zip(numbered_names(extended.row.names), values, strict=True))
        return [cells.get(name) for name in self.own]

    def _write_workbook(self, output: Path, rows: Iterable[Extended]) -> None:
        from mmf_dpt.data.sheets.workbook_xml import NewColumns, add_columns

        sheets: dict[str, NewColumns] = {}
        for extended in rows:
            place = extended.row.place
            assert place is not None
            if place.sheet not in sheets:
                names = {column: (name, self._renamed(name)) for column, name in enumerate(place.header, 1)}
                renamed = {column: pair for column, pair in names.items() if pair[0] != pair[1]}
                sheets[place.sheet] = NewColumns(place.header_line, {place.header_line: self.added.names}, renamed)
            sheets[place.sheet].values[place.line] = extended.new
            sheets[place.sheet].filled[place.line] = {
                place.columns[index]: text for index, text in extended.filled.items()
            }
        with atomic_file(output) as unfinished:
            add_columns(self.table, unfinished, sheets)

    def _write_parquet(self, output: Path, header: Sequence[str], rows: Iterable[Extended]) -> None:
        numbers = []
        records = []
        filled: dict[int, dict[int, str]] = defaultdict(dict)
        for extended in rows:
            numbers.append(extended.number)
            records.append(dict(zip(self.added.names, extended.new, strict=True)))
            for place, text in extended.filled.items():
                filled[place][extended.number] = text
        new = pa.Table.from_pylist(records, self.added)
        with atomic_file(output) as unfinished:
            parquet.add_columns(self.table, unfinished, new, numbers, header, filled)
