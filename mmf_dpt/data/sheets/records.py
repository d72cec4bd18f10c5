"""What a table's row says: its image, and its questions with their choices and answers, as text."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from mmf_dpt import limits
from mmf_dpt.data.images.embedded import EmbeddedPhoto, from_base64
from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.data.sheets.answer_cells import answers_in, scores_in
from mmf_dpt.data.sheets.cell_lists import parse_nested
from mmf_dpt.data.sheets.choices import options_in, without_marks
from mmf_dpt.data.sheets.columns import AUTO, TRUTHS, Columns, Slot, normalize_name
from mmf_dpt.data.sheets.rows import SheetRow, Spelled
from mmf_dpt.errors import UserError, join_names

IMAGE_PLACEHOLDER = re.compile(r"<\|?image(?:[ _]?\d{1,2})?\|?>")
NAME_THE_ANSWER = "Name the one to read in `columns.answer`, or with --column answer=NAME."


@dataclass(frozen=True)
class Record:
    """One question. `id` and `split` are "" where it has none, and so is the `image` of a question on text alone."""

    where: str  # Its file and its line or entry, for error messages.
    image: str
    question: str
    id: str
    split: str
    answers: list[str]
    long_answers: int = 0  # How many were over the limit, and are not among `answers`.
    has_date_answer: bool = False
    scores: dict[str, float] = field(default_factory=dict)  # Of all answers, where they have their own.
    others: dict[str, str] = field(default_factory=dict)  # The row's other columns, where they hold a short text.
    choices: list[str] = field(default_factory=list)
    first_number: int | None = None  # That of the first of numbered columns of choices.
    own_column: int | None = None  # In a sheet with a column for each question: its place among the row's cells.


def records_of(row: SheetRow, columns: Columns, as_stored: bool = False) -> list[Record]:
    """The questions of a flat row, with their answers as they are written. One that cannot be read is a `UserError`."""
    names = row.names
    image_places = columns.find("image", names)
    length = sum(len(str(value)) for place, (_, value) in enumerate(row.cells) if place not in image_places)
    limits.require_within(limits.ROW_CHARACTERS, length, "characters", row.where)
    question_id, split = (_as_text(_cell(row, columns.find(role, names), role), row, role) for role in ("id", "split"))
    slots = columns.slots(names) or [Slot((), ())]
    record = Record(row.where, _image(row, image_places), "", question_id, split or row.split, [])
    record = replace(record, others=_others(row, [*columns.find("id", names), *slots[0].question]))
    if len(slots) == 1:
        if not (as_stored or slots[0].choices):  # Of choices, one column may have the letter and another the text.
            _require_one_answer_column(row, slots[0], columns)
        return [_asking(record, row, slots[0], columns, as_stored)]
    return [
        _asking(replace(record, id=question_id and f"{question_id}/{number}"), row, slot, columns, as_stored)
        for number, slot in enumerate(slots, 1)
        if slot.asks or any(row.cells[place][1] for place in (*slot.question, *slot.answers))
    ]


def column_notices(table: Path, names: Sequence[str], columns: Columns) -> Iterator[str]:
    """What a table with these columns may have meant to be read, and is not."""
    slots = columns.slots(names)
    if slots and slots[0].asks and not columns.questions:
        read = {place for role in ("image", "id", "split") for place in columns.find(role, names)}
        read |= {place for slot in slots for place in slot.answers}
        if others := [name for place, name in enumerate(names) if place not in read and name.strip()]:
            yield (
                f"{table}: the columns {join_names(others)} are not read as questions, as they have no '?'. "
                "`columns.questions` names those that are."
            )
    elif len(slots) == 1 and (rivals := _other_answer_columns(names, slots[0], columns, (*TRUTHS, "label"))):
        read_from, other = names[slots[0].answers[0]], names[rivals[0]]
        yield f"{table}: the answers are read from '{read_from}', and not '{other}'. {NAME_THE_ANSWER}"


def _other_answer_columns(names: Sequence[str], slot: Slot, columns: Columns, rivals: Sequence[str]) -> list[int]:
    if columns.answer != AUTO or not slot.answers or slot.asks:
        return []
    return [place for place, name in enumerate(names) if normalize_name(name) in rivals and place not in slot.answers]


def _require_one_answer_column(row: SheetRow, slot: Slot, columns: Columns) -> None:
    """Beside a column of true answers, one called `answer` may be a model's."""
    for place in _other_answer_columns(row.names, slot, columns, TRUTHS):
        (name, value), (other, other_value) = row.cells[slot.answers[0]], row.cells[place]
        are_texts = isinstance(value, str) and isinstance(other_value, str) and other_value.strip()
        if are_texts and answer_key(str(value)) != answer_key(str(other_value)):
            raise UserError(f"{row.where} has different answers in '{name}' and '{other}'. {NAME_THE_ANSWER}")


def _image(row: SheetRow, places: Sequence[int]) -> str:
    """It is empty only where the row says that it has none: by a null, or by an empty list."""
    value = _cell(row, places, "image")
    if isinstance(value, str) and not isinstance(value, EmbeddedPhoto) and ("'" in value or '"' in value):
        value = parse_nested(value) or value
    if isinstance(value, list):
        if len(value) > 1:
            raise UserError(f"{row.where} has {len(value)} photos, and a question is asked of one.")
        value = value[0] if value else None
    if isinstance(value, EmbeddedPhoto) or (places and value is None):
        return value or ""
    if not (text := _as_text(value, row, "image")):
        raise UserError(f"{row.where} has no image.")
    if photo := from_base64(text, row.where):
        return photo
    limits.require_within(limits.ROW_CHARACTERS, len(text), "characters", row.where)
    return text


def _asking(record: Record, row: SheetRow, slot: Slot, columns: Columns, as_stored: bool) -> Record:
    """The record with the question, the choices and the answers of one `slot`."""
    question = slot.asks or _cell(row, slot.question, "question")
    text = _as_text(question[0] if isinstance(question, list) and len(question) == 1 else question, row, "question")
    text = text.replace("<image>", "") if as_stored else IMAGE_PLACEHOLDER.sub("", text)
    options = _options(row, slot)
    if not options and columns.choices == AUTO:
        text, options = options_in(text)
    if not text.strip():
        raise UserError(f"{row.where} has no question.")
    limits.require_question(text, f"{row.where}: the question")

    cells = [row.cells[place] for place in slot.answers]
    answers = [answer for cell in cells for answer in answers_in(*cell)]
    given = [_normalize_text(_as_text(answer, row, "answer")) for answer in answers]
    scores = {_normalize_text(answer): score for cell in cells for answer, score in scores_in(*cell).items()}
    return replace(
        record,
        question=_normalize_text(text),
        answers=[answer for answer in given if 0 < len(answer) <= limits.ANSWER_CHARACTERS],
        long_answers=sum(len(answer) > limits.ANSWER_CHARACTERS for answer in given),
        has_date_answer=any(isinstance(answer, Spelled) and isinstance(answer.value, date) for answer in answers),
        scores={} if set(scores.values()) == {1} else scores,
        choices=_checked_options(options, row.where),
        first_number=slot.first_number,
        own_column=slot.answers[0] if slot.asks else None,
    )


def _options(row: SheetRow, slot: Slot) -> list[str]:
    """As the row lists them. An empty one keeps its place, as letters and numbers count it."""
    values = [row.cells[place][1] for place in slot.choices]
    if len(values) == 1:
        values = _listed_in(values[0])
    texts = [_as_text(value, row, "choices") for value in values]
    return texts if any(texts) else []


def _listed_in(cell: object) -> list[object]:
    """The options in one cell: a list, a|b|c, one on each line, or a map from their letters."""
    if isinstance(cell, str):
        cell = parse_nested(cell) or re.split(r"[|\n]", cell.strip(" \n[]"))
    if isinstance(cell, dict):
        cell = cell.get("text") or [cell[letter] for letter in sorted(cell)]
    return cell if isinstance(cell, list) else [cell]


def _checked_options(options: Sequence[str], where: str) -> list[str]:
    limits.require_within(limits.CHOICES, len(options), "choices", where)
    texts = without_marks([_normalize_text(option) for option in options])
    limits.require_within(limits.ANSWER_CHARACTERS, max(map(len, texts), default=0), "characters", f"{where}: a choice")
    if sum(map(bool, texts)) == 1:
        raise UserError(
            f"{where} has only one choice, '{max(texts)[:60]}'. Write several as a|b|c. "
            "If that column holds something else, set `columns.choices` to null, or pass --column choices=."
        )
    return texts


def _cell(row: SheetRow, places: Sequence[int], role: str) -> object:
    """The value that holds `role`, or None."""
    if len(places) > 1:
        raise UserError(f"{row.where} has two columns for its {role}. Keep one.")
    return row.cells[places[0]][1] if places else None


def _others(row: SheetRow, read: Sequence[int]) -> dict[str, str]:
    others = {}
    for place, (name, value) in enumerate(row.cells):
        if place not in read and isinstance(value, str | bool) and len(str(value)) <= limits.ANSWER_CHARACTERS:
            others[name.strip()] = str(value).strip()
    return others


def _as_text(value: object, row: SheetRow, role: str) -> str:
    """A cell's value as text. Null is "", and a boolean is spelled as in JSON."""
    if isinstance(value, dict | list):
        raise UserError(
            f"{row.where} needs text as its {role}, and has {str(value)[:60]}. A `layout` can reach into that."
        )
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if not limits.is_unicode(str(value)):
        raise UserError(f"{row.where} has half of a character in its {role}, such as a cut emoji: {str(value)[:60]!r}.")
    return str(value).strip()


def _normalize_text(text: str) -> str:
    """The text in Unicode's composed form, with single spaces between its words."""
    composed = unicodedata.normalize("NFC", text)
    return " ".join(composed.split())
