"""What openpyxl cannot do with a workbook: tell merged cells while streaming, and add columns but change nothing else.

It would lose each formula's stored result, and any chart.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from lxml import etree
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

LAST_COLUMN = 16_384
# What XML cannot hold, and the start of text that would pass for a workbook's escape of that.
NEEDS_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

Value = str | float | None
Position = tuple[int, int]  # A line and a column, each from 1.


@dataclass
class SheetMarks:
    """The cells of a sheet whose value is not in them."""

    merged_down: dict[Position, int] = field(default_factory=dict)  # A merged range's first cell, and its last line.
    uncomputed: set[Position] = field(default_factory=set)  # Formulas that no spreadsheet has stored a result of.


def read_marks(path: Path, sheet: str) -> SheetMarks:
    marks = SheetMarks()
    with ZipFile(path) as workbook, workbook.open(_sheet_parts(workbook)[sheet]) as part:
        for _, element in etree.iterparse(part, tag=("{*}row", "{*}mergeCell"), resolve_entities=False):
            if etree.QName(element).localname == "mergeCell":
                column, first_line, _, last_line = range_boundaries(element.get("ref"))
                marks.merged_down[first_line, column] = last_line
            for cell in element.iterfind("{*}c[@r]/{*}f/.."):
                if not cell.findtext("{*}v") and cell.get("t") != "str":
                    marks.uncomputed.add(coordinate_to_tuple(cell.get("r")))
            element.clear()
    return marks


@dataclass
class NewColumns:
    """What a sheet gains: the values by their line, the header's too, and new names for cells of that `header_line`."""

    header_line: int
    values: dict[int, Sequence[Value]] = field(default_factory=dict)
    renamed: dict[int, tuple[str, str]] = field(default_factory=dict)  # By column: the old name and the new.
    filled: dict[int, dict[int, Value]] = field(default_factory=dict)  # For empty cells, by line and by column.


def add_columns(source: Path, target: Path, sheets: Mapping[str, NewColumns]) -> None:
    """Copy the workbook `source`, with new columns after those that the `sheets` use."""
    with ZipFile(source) as original, ZipFile(target, "w", ZIP_DEFLATED) as copy:
        changed = {}
        for title, part in _sheet_parts(original).items():
            if title in sheets:
                changed[part] = _with_columns(_parse(original, part), sheets[title])
                tables = [other for kind, other in _related(original, part).values() if kind == "table"]
                changed |= {table: _with_names(_parse(original, table), sheets[title]) for table in tables}
        for name in original.namelist():
            root = changed.get(name)
            copy.writestr(
                name, original.read(name) if root is None else etree.tostring(root, encoding="UTF-8", standalone=True)
            )


def escaped(text: str) -> str:
    """As a workbook holds it."""
    return NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _cell_xml(line: int, column: int, value: Value) -> str:
    """Text is marked as text, so that "=1+1" is no formula."""
    start = f'<c r="{get_column_letter(column)}{line}"'
    if value is None or value == "":
        return f"{start}/>"
    if isinstance(value, bool):
        return f'{start} t="b"><v>{int(value)}</v></c>'
    if not isinstance(value, str):
        return f"{start}><v>{value!r}</v></c>"
    return f'{start} t="inlineStr"><is><t xml:space="preserve">{escape(escaped(value))}</t></is></c>'


def _with_columns(sheet: etree._Element, new: NewColumns) -> etree._Element:
    rows = dict(_numbered(sheet.iterfind("{*}sheetData/{*}row")))
    first_column = _last_used_column(sheet, rows.values()) + 1
    header_cells = dict(_numbered(rows[new.header_line].iterfind("{*}c")))
    header_style = header_cells[max(column for column, cell in header_cells.items() if len(cell))].get("s")
    for column, (_, name) in new.renamed.items():
        _put_cells(rows[new.header_line], new.header_line, {column: name}, header_cells[column].get("s"))
    for line, values_by_column in new.filled.items():
        styles = {column: cell.get("s") for column, cell in _numbered(rows[line].iterfind("{*}c"))}
        for column, value in values_by_column.items():
            _put_cells(rows[line], line, {column: value}, styles.get(column))
    for line, values in new.values.items():
        _put_cells(
            rows[line], line, dict(enumerate(values, first_column)), header_style if line == new.header_line else None
        )
    for dimension in sheet.iterfind("{*}dimension"):
        last_column = first_column + len(new.values[new.header_line]) - 1
        dimension.set("ref", f"A1:{get_column_letter(last_column)}{max(rows)}")
    return sheet


def _last_used_column(sheet: etree._Element, rows: Iterable[etree._Element]) -> int:
    """The last that has a value, is merged or is hidden. Formats alone, which may fill the sheet, do not count."""
    filled = [column for row in rows for column, cell in _numbered(row.iterfind("{*}c")) if len(cell)]
    merged = [range_boundaries(cell.get("ref"))[2] for cell in sheet.iterfind("{*}mergeCells/{*}mergeCell")]
    hidden = [
        int(column.get("max")) for column in sheet.iterfind("{*}cols/{*}col") if column.get("hidden") in ("1", "true")
    ]
    return max(*filled, *(column for column in merged + hidden if column < LAST_COLUMN), 0)


def _put_cells(row: etree._Element, line: int, values: Mapping[int, Value], style: str | None) -> None:
    """Set these cells of a row by their columns, which must stay in order."""
    cells = dict(_numbered(row.iterfind("{*}c")))
    for column, value in values.items():
        [cells[column]] = etree.fromstring(
            f'<row xmlns="{etree.QName(row).namespace}">{_cell_xml(line, column, value)}</row>'
        )
        if style:
            cells[column].set("s", style)
    row.attrib.pop("spans", None)
    row[:] = [cells[column] for column in sorted(cells)]


def _with_names(table: etree._Element, new: NewColumns) -> etree._Element:
    """Excel refuses a table whose columns are not named as its header's cells are."""
    names = dict(new.renamed.values())
    for column in table.iterfind("{*}tableColumns/{*}tableColumn"):
        column.set("name", names.get(column.get("name"), column.get("name")))
    return table


def _numbered(elements: Iterable[etree._Element]) -> Iterator[tuple[int, etree._Element]]:
    """Rows by their line, or cells by their column. One that does not say follows the last."""
    number = 0
    for element in elements:
        place = element.get("r")
        if place is None:
            number += 1
        else:
            number = int(place) if place.isdigit() else coordinate_to_tuple(place)[1]
        yield number, element


def _sheet_parts(workbook: ZipFile) -> dict[str, str]:
    """The file of each sheet, by its title."""
    [main] = [part for kind, part in _related(workbook, "").values() if kind == "officeDocument"]
    related = _related(workbook, main)
    parts = {}
    for sheet in _parse(workbook, main).iterfind("{*}sheets/{*}sheet"):
        for name, relation in sheet.attrib.items():
            if name.endswith("}id"):
                _, parts[sheet.get("name")] = related[relation]
    return parts


def _related(workbook: ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """By their ids, the kind and the file of what a `part` refers to."""
    folder, name = posixpath.split(part)
    listing = posixpath.join(folder, "_rels", f"{name}.rels")
    related = {}
    for relation in _parse(workbook, listing) if listing in workbook.namelist() else ():
        file = posixpath.normpath(posixpath.join(folder, relation.get("Target"))).lstrip("/")
        related[relation.get("Id")] = (relation.get("Type").rpartition("/")[2], file)
    return related


def _parse(workbook: ZipFile, part: str) -> etree._Element:
    return etree.fromstring(workbook.read(part), etree.XMLParser(resolve_entities=False))
