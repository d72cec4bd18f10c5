"""What a table's row says: its image, its question and its answers, as text."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date

from mmf_dpt import limits
from mmf_dpt.data.sheets.cell_lists import parse_list
from mmf_dpt.data.sheets.columns import Columns, normalize_name
from mmf_dpt.data.sheets.rows import EmbeddedPhoto, SheetRow, Spelled
from mmf_dpt.errors import UserError

# The columns whose text may hold several answers between bars.
PLURAL_COLUMNS = ("answers", "directanswers")
ASKERS = ("human", "user")


@dataclass(frozen=True)
class Record:
    """One question. `id` and `split` are "" where it has none."""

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


def records_of(row: SheetRow, columns: Columns) -> list[Record]:
    """The row's one question, or those of its conversation. A row that cannot be read is a `UserError`."""
    if row.problem:
        raise UserError(f"{row.where} {row.problem}")
    row_length = sum(len(str(value)) for _, value in row.cells)
    limits.require_within(limits.ROW_CHARACTERS, row_length, "characters", row.where)
    image, question_id, split = (_as_text(_cell(row, columns, role), row, role) for role in ("image", "id", "split"))
    if isinstance(photo := _cell(row, columns, "image"), EmbeddedPhoto):
        image = photo.file
    if not image:
        raise UserError(f"{row.where} has no image.")
    record = Record(row.where, image, "", question_id, split or row.split, [], others=_others(row, columns))

    question = _cell(row, columns, "question")
    if isinstance(question, list) and question and all(isinstance(turn, dict) for turn in question):
        # LLaVA's ids are those of images, and repeat.
        return [_asking(replace(record, id=""), row, text, replies) for text, replies in _turns(question)]
    answer_cells = [row.cells[place] for place in columns.find("answer", row.names)]
    answers = [answer for name, value in answer_cells for answer in _split_answers(normalize_name(name), value)]
    scores = {
        _normalize_text(answer): score for _, value in answer_cells for answer, score in _scores_in(value).items()
    }
    if set(scores.values()) != {1}:
        record = replace(record, scores=scores)
    return [_asking(record, row, question, answers)]


def _asking(record: Record, row: SheetRow, question: object, answers: list[object]) -> Record:
    """The record with this question and these answers."""
    text = _as_text(question, row, "question")
    if not text:
        raise UserError(f"{row.where} has no question.")
    limits.require_question(text, f"{row.where}: the question")
    given = [_normalize_text(_as_text(answer, row, "answer")) for answer in answers]
    kept = [answer for answer in given if 0 < len(answer) <= limits.ANSWER_CHARACTERS]
    return replace(
        record,
        question=_normalize_text(text),
        answers=kept,
        long_answers=sum(len(answer) > limits.ANSWER_CHARACTERS for answer in given),
        has_date_answer=any(isinstance(answer, Spelled) and isinstance(answer.value, date) for answer in answers),
    )


def _cell(row: SheetRow, columns: Columns, role: str) -> object:
    """The value that holds `role`, or None."""
    places = columns.find(role, row.names)
    if len(places) > 1:
        raise UserError(f"{row.where} has two columns for its {role}. Keep one.")
    return row.cells[places[0]][1] if places else None


def _others(row: SheetRow, columns: Columns) -> dict[str, str]:
    read = {place for role in ("question", "id") for place in columns.find(role, row.names)}
    others = {}
    for place, (name, value) in enumerate(row.cells):
        if place not in read and isinstance(value, str | bool) and len(str(value)) <= limits.ANSWER_CHARACTERS:
            others[name.strip()] = str(value).strip()
    return others


def _turns(conversation: list[dict[str, object]]) -> Iterator[tuple[object, list[object]]]:
    """Each question of a conversation in LLaVA's layout, with the reply to it if there is one."""
    texts = [turn.get("value", turn.get("content")) for turn in conversation]
    asks = [turn.get("from", turn.get("role")) in ASKERS for turn in conversation]
    if not any(asks):
        yield None, []
    for index, text in enumerate(texts):
        if asks[index]:
            has_reply = asks[index + 1 : index + 2] == [False]
            question = re.sub("<image>", "", text) if isinstance(text, str) else text
            yield question, [texts[index + 1]] if has_reply else []


def _split_answers(name: str, value: object) -> list[object]:
    """The answers in one cell.

    Its text may be a list. Only a column in the plural holds several between bars, or a list of bare numbers: one
    answer such as [2, 3] may be a place or a range.
    """
    is_plural = name in PLURAL_COLUMNS
    if isinstance(value, str):
        listed = parse_list(value)
        if listed is not None and (is_plural or "'" in value or '"' in value):
            value = listed
        elif is_plural and "|" in value:
            return list(value.split("|"))
    if isinstance(value, dict) and "answer" not in value:
        return _best_scored(value)
    items = value if isinstance(value, list) else [value]
    return [item.get("answer", item) if isinstance(item, dict) else item for item in items]


def _scores_in(label: object) -> dict[str, float]:
    """The scores above 0 in LXMERT's map from answers to scores. Any other value has none."""
    if not isinstance(label, dict) or "answer" in label:
        return {}
    scores = {answer: score.value for answer, score in label.items() if isinstance(score, Spelled)}
    return {answer: min(score, 1) for answer, score in scores.items() if isinstance(score, int | float) and score > 0}


def _best_scored(label: dict[str, object]) -> list[object]:
    """The answers with the highest score in LXMERT's map. Any other map stays as it is."""
    if not all(isinstance(score, Spelled) and isinstance(score.value, int | float) for score in label.values()):
        return [label]
    scores = _scores_in(label)
    return [answer for answer, score in scores.items() if score == max(scores.values())]


def _as_text(value: object, row: SheetRow, role: str) -> str:
    """A cell's value as text. Null is "", and a boolean is spelled as in JSON."""
    if isinstance(value, dict | list):
        raise UserError(f"{row.where} needs text as its {role}, and has {str(value)[:60]}.")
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
