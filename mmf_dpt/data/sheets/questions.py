"""The questions in a user's tables. This is where rows that depend on each other, or on another file, come together."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mmf_dpt.data.images.embedded import EmbeddedPhoto
from mmf_dpt.data.questions.matching import MIN_VOTES, answer_key
from mmf_dpt.data.questions.split_names import split_in_name
from mmf_dpt.data.sheets.choices import Codes, may_be_a_code
from mmf_dpt.data.sheets.columns import AUTO, AnswerColumns, Columns, describe_columns, normalize_name
from mmf_dpt.data.sheets.nesting import flat_rows
from mmf_dpt.data.sheets.reading import READERS, first_column_names, read_rows
from mmf_dpt.data.sheets.records import Record, column_notices, records_of
from mmf_dpt.data.sheets.rows import Cells, SheetRow
from mmf_dpt.errors import UserError, join_names

NAMED_FOR_ANSWERS = re.compile("answers|annotations|labels", re.IGNORECASE)


@dataclass(frozen=True)
class ReadRow:
    """A row of a table, and its questions, or the `problem` that keeps it from having any."""

    row: SheetRow
    records: Sequence[Record] = ()
    problem: str | None = None


@dataclass
class QuestionReader:
    """Reads `tables` a row at a time. A run of an earlier release reads them `as_stored`, with no choices."""

    tables: Sequence[Path]
    columns: Columns
    as_stored: bool = False
    notices: dict[str, None] = field(default_factory=dict)  # On what has been read so far.

    def rows(self, table: Path) -> Iterator[ReadRow]:
        for read in self._rows_as_written(table):
            try:
                yield replace(read, records=[self._with_its_choice(record) for record in read.records])
            except UserError as error:
                yield ReadRow(read.row, problem=str(error))

    def _rows_as_written(self, table: Path) -> Iterator[ReadRow]:
        columns = replace(self.columns, choices=None) if self.as_stored else self.columns
        answers = _answers_by_id(table, columns)
        photos: dict[str, EmbeddedPhoto] = {}
        headers: dict[tuple[str, ...], None] = {}
        for row in read_rows(table, columns):
            self.notices |= dict.fromkeys(row.notices)
            try:
                if row.problem:
                    raise UserError(f"{row.where} {row.problem}")
                records = []
                for flat in flat_rows(row, columns):
                    flat = _joined(flat, answers, columns)
                    if (names := tuple(flat.names)) not in headers:
                        headers[names] = None
                        self.notices |= dict.fromkeys(column_notices(table, names, columns))
                    records += [_sharing(photos, each) for each in records_of(flat, columns, self.as_stored)]
            except UserError as error:
                yield ReadRow(row, problem=str(error))
            else:
                yield ReadRow(row, records)
        if headers:
            _require_columns(table, list({name: None for names in headers for name in names}), columns)

    @cached_property
    def _codes(self) -> Codes:
        """It takes a pass over all tables, which only an answer that may be a letter or a number asks for."""

        def answered() -> Iterator[tuple[str, Sequence[str]]]:
            for table in self.tables:
                with suppress(UserError):  # It is raised when that table is read.
                    records = (record for read in self._rows_as_written(table) for record in read.records)
                    for record in filter(_has_one_right_choice, records):
                        yield from ((answer, record.choices) for answer in record.answers)

        return Codes.of(answered(), self.columns.count_from)

    def _with_its_choice(self, record: Record) -> Record:
        """The record with its distinct choices, and with the text of the one that its answer means."""
        if not record.choices:
            return record
        distinct = {answer_key(choice): choice for choice in reversed(record.choices) if choice}
        choices = list(distinct.values())[::-1]
        if not _has_one_right_choice(record):
            if all(answer_key(answer) in distinct for answer in record.answers):
                return replace(record, choices=choices)
            self.notices["Questions whose answers are votes in people's own words are read without their choices."] = (
                None
            )
            return replace(record, choices=[])
        codes = self._codes if any(map(may_be_a_code, record.answers)) else Codes()
        answers = [codes.choice(answer, record.choices, record.first_number, record.where) for answer in record.answers]
        return replace(record, choices=choices, answers=answers)


def _has_one_right_choice(record: Record) -> bool:
    """Or a few. Votes and scored answers are in people's own words."""
    return bool(record.choices) and len(record.answers) + record.long_answers < MIN_VOTES and not record.scores


def _sharing(photos: dict[str, EmbeddedPhoto], record: Record) -> Record:
    """A table that holds its photos may give an earlier row's `index` for one that it has given already."""
    if isinstance(record.image, EmbeddedPhoto):
        if index := record.others.get("index"):
            photos[index] = record.image
        return record
    return replace(record, image=photos[record.image]) if record.image in photos else record


def _require_columns(table: Path, names: Sequence[str], columns: Columns) -> None:
    missing = [
        columns.named().get(role, role)
        for role in columns.needed_roles()
        if not (columns.slots(names) if role == "question" else columns.find(role, names))
    ]
    missing += [name for name in columns.questions if normalize_name(name) not in map(normalize_name, names)]
    if missing:
        raise UserError(f"{table} has no column '{missing[0]}'. {describe_columns(names)}")


def answers_file(table: Path, columns: Columns) -> Path | None:
    """The file that has the answers of a `table` without any: one beside it that is named for them and its split."""
    if columns.layout.answers_file:
        return table.parent / columns.layout.answers_file
    others = [
        path
        for path in sorted(table.parent.glob("*.*"))
        if path != table and path.suffix.lower() in READERS and NAMED_FOR_ANSWERS.search(path.stem)
        if split_in_name(path.stem) == split_in_name(table.stem) and not path.name.startswith((".", "~$"))
    ]
    names = first_column_names(table, columns) if others and columns.answer else None
    if not names or columns.find("answer", names) or not columns.find("id", names):
        return None
    wanted = _answer_columns(columns)
    headers = {path: first_column_names(path, wanted) or [] for path in others}
    found = [path for path, header in headers.items() if wanted.is_header(header) and "prediction" not in header]
    if len(found) > 1:
        raise UserError(
            f"The answers of {table} may be in {join_names(path.name for path in found)}. "
            "Name one in layout.answers_file."
        )
    return found[0] if found else None


def _answer_columns(columns: Columns) -> AnswerColumns:
    return AnswerColumns(answer=columns.answer or AUTO)


def _answers_by_id(table: Path, columns: Columns) -> dict[str, Cells] | None:
    """The cells of each question's answers in the table's `answers_file`, if it has one."""
    path = answers_file(table, columns)
    if path is None:
        return None
    wanted = _answer_columns(columns)
    answers: dict[str, Cells] = {}
    for row in read_rows(path, wanted):
        if row.problem:
            raise UserError(f"{row.where} {row.problem}")
        if wanted.is_header(row.names):
            question_id = str(row.cells[wanted.find("id", row.names)[0]][1]).strip()
            answers.setdefault(question_id, []).extend(row.cells[place] for place in wanted.find("answer", row.names))
    return answers


def _joined(row: SheetRow, answers: dict[str, Cells] | None, columns: Columns) -> SheetRow:
    if answers is None:
        return row
    ids = [str(row.cells[place][1]).strip() for place in columns.find("id", row.names)]
    if not ids:
        raise UserError(f"{row.where} has no id, by which its answer is found in the other file.")
    return replace(row, cells=[*row.cells, *answers.get(ids[0], ())])
