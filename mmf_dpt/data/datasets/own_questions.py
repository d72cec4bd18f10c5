"""A user's tables as rows of the question table, each in a split, with all that is wrong or odd about them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmf_dpt import limits
from mmf_dpt.data.datasets.own_splits import Reading
from mmf_dpt.data.images.finder import ImageFinder
from mmf_dpt.data.questions.matching import answer_key, labels_of
from mmf_dpt.data.questions.split_names import canonical_split, split_in_name
from mmf_dpt.data.sheets.columns import Columns, describe_columns, normalize_name
from mmf_dpt.data.sheets.questions import QuestionReader
from mmf_dpt.data.sheets.records import Record
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.tables import Row

# VQA-RAD has no split column. The value in one of these starts with "test" for its test questions.
PHRASE_TYPE_COLUMNS = ("phrasetype", "qidpara")

# Gives the split of each of these images.
DrawSplits = Callable[[list[str]], Mapping[str, str]]


@dataclass(frozen=True)
class Entry:
    """A question whose image has been found."""

    record: Record
    table: Path
    number: int  # Among all questions, from 1.
    image_id: str
    split: str


@dataclass
class OwnQuestions:
    """`rows` are the question table's, with a `split`, and the `others` of their columns as JSON.

    Any of the `errors` stops a run. The `notices` say what was left out, or may be a mistake.
    """

    rows: list[Row] = field(default_factory=list)
    first: Entry | None = None
    has_own_splits: bool = False
    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def read_own_questions(
    tables: Mapping[Path, str | None], columns: Columns, finder: ImageFinder, reading: Reading, draw: DrawSplits
) -> OwnQuestions:
    """Read the `tables`, each of which has the split that its name gives, or None."""
    read = OwnQuestions()
    entries = _read_entries(tables, QuestionReader(list(tables), columns, reading.as_stored), finder, read)
    if not entries:
        return read
    entries = _with_splits(entries, reading, draw, read)
    read.notices += _answer_notices(entries)
    entries = _without_unanswered(entries, read)
    ids = _question_ids(entries, read.errors)
    key = str.casefold if reading.as_stored else answer_key
    spellings = _usual_spellings(entries, key)
    for entry, question_id in zip(entries, ids, strict=True):
        record = entry.record
        answers = [spellings[key(answer)] for answer in record.answers]
        scores = {spellings.get(key(answer), answer): score for answer, score in record.scores.items()}
        row = {"id": question_id, "image_id": entry.image_id, "question": record.question, "split": entry.split}
        labels = labels_of(answers, record.long_answers, None if reading.as_stored else scores)
        choices = [spellings.get(key(choice), choice) for choice in record.choices] or None
        read.rows.append({**row, **labels, "choices": choices, "others": json.dumps(record.others)})
    read.first = entries[0] if entries else None
    return read


def _read_entries(
    tables: Mapping[Path, str | None], reader: QuestionReader, finder: ImageFinder, read: OwnQuestions
) -> list[Entry]:
    errors = read.errors
    entries: list[Entry] = []
    without_photo = []
    for table, table_split in tables.items():
        first_error = len(errors)
        try:
            for row in reader.rows(table):
                errors += filter(None, [row.problem])
                try:
                    for record in row.records:
                        if not record.image:
                            without_photo.append(record.where)
                            continue
                        image_id = finder.find(record.image, record.where, table, record.id)
                        split = canonical_split(record.split or table_split or "")
                        entries.append(Entry(record, table, len(entries) + 1, image_id, split))
                except UserError as error:
                    errors.append(str(error))
        except UserError as error:  # It comes first, as it may be the cause of its rows' errors.
            errors.insert(first_error, str(error))
    read.notices += reader.notices
    if without_photo:
        line = f"{len(without_photo):,} questions have no photo, and are left out: {join_names(without_photo, 5)}."
        (read.notices if entries else errors).append(line)
    elif not (entries or errors):
        errors.append(f"There are no questions in {join_names(map(str, tables))}.")
    return entries


def _with_splits(entries: list[Entry], reading: Reading, draw: DrawSplits, read: OwnQuestions) -> list[Entry]:
    """The entries in the splits that they name; or all in test, if none has an answer; or else in drawn ones."""
    if any(entry.split for entry in entries):
        read.has_own_splits = True
        read.errors += [
            f"{entry.record.where} has no split, unlike other rows." for entry in entries if not entry.split
        ]
        return [entry for entry in entries if entry.split]
    splits = ["test" if _is_marked_as_test(entry.record) else "train" for entry in entries]
    if not any(entry.record.answers for entry in entries):
        splits = ["test"] * len(entries)
    elif reading.split_by != "rank" and set(splits) == {"train", "test"}:  # Release 1 did not read the mark.
        read.has_own_splits = True
    elif reading.split_by == "none":
        splits = ["test"] * len(entries)
    else:
        split_of = draw(list(dict.fromkeys(entry.image_id for entry in entries)))
        splits = [split_of[entry.image_id] for entry in entries]
    return [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]


def _is_marked_as_test(record: Record) -> bool:
    phrase_types = (value for name, value in record.others.items() if normalize_name(name) in PHRASE_TYPE_COLUMNS)
    return any(value.startswith("test") for value in phrase_types)


def _without_unanswered(entries: list[Entry], read: OwnQuestions) -> list[Entry]:
    """Leave out the questions without an answer, unless they are in a test split that has none at all."""
    labelled_splits = {entry.split for entry in entries if entry.record.answers}

    def is_usable(entry: Entry) -> bool:
        is_to_learn_from = split_in_name(entry.split) in ("train", "val")
        return bool(entry.record.answers) or not (is_to_learn_from or entry.split in labelled_splits)

    usable = [entry for entry in entries if is_usable(entry)]
    if not usable:
        first = entries[0].record
        read.errors.append(f"{first.where} has no answer, nor has any row. {describe_columns(first.others)}")
    else:
        read.notices += _count(entries, lambda entry: not is_usable(entry), "have no answer, and are left out")
    return usable


def _question_ids(entries: Sequence[Entry], errors: list[str]) -> list[str]:
    """Each question's id, or else its number. If two tables of a split share one, all get their table's name too."""
    with_ids = {entry.table for entry in entries if entry.record.id}
    first_with: dict[tuple[str, str], Record] = {}
    for entry in entries:
        record = entry.record
        file_or_sheet = record.where.rpartition(", ")[0]
        earlier = first_with.setdefault((file_or_sheet, record.id), record)
        if entry.table in with_ids and not record.id:
            errors.append(f"{record.where} has no id, unlike other rows.")
        elif record.id and earlier is not record:
            errors.append(
                f"{record.where} has the id '{record.id}', as does {earlier.where.rpartition(', ')[2]}. "
                "If that column does not name questions, set `columns.id` to null."
            )
    ids = [entry.record.id or str(entry.number) for entry in entries]
    in_splits = {(entry.split, question_id) for entry, question_id in zip(entries, ids, strict=True)}
    if len(in_splits) < len(ids):
        return [f"{entry.table.stem}/{question_id}" for entry, question_id in zip(entries, ids, strict=True)]
    return ids


def _usual_spellings(entries: Sequence[Entry], key: Callable[[str], str]) -> dict[str, str]:
    """The most common spelling of each answer, by its `key`: "Yes." and "yes" are one answer."""
    counts = Counter(answer for entry in entries for answer in entry.record.answers)
    spellings: dict[str, str] = {}
    for answer, _ in counts.most_common():
        spellings.setdefault(key(answer), answer)
    return spellings


def _answer_notices(entries: Sequence[Entry]) -> Iterator[str]:
    too_long = f"have an answer of over {limits.ANSWER_CHARACTERS} characters, which is left out"
    yield from _count(entries, lambda entry: entry.record.long_answers > 0, too_long)
    is_date = "have a date as an answer, which is read as YYYY-MM-DD. A spreadsheet makes dates of such text as 3/4"
    yield from _count(entries, lambda entry: entry.record.has_date_answer, is_date)

    by_number: dict[float, set[str]] = defaultdict(set)
    for answer in {answer for entry in entries for answer in entry.record.answers}:
        if re.fullmatch(r"-?(0|[1-9][0-9]*)([.,][0-9]+)?", answer):
            by_number[float(answer.replace(",", "."))].add(answer)
    if twins := sorted(" and ".join(sorted(spellings)) for spellings in by_number.values() if len(spellings) > 1):
        yield f"These are one number, but count as different answers: {join_names(twins)}."


def _count(entries: Sequence[Entry], applies: Callable[[Entry], bool], what: str) -> Iterator[str]:
    """A line on the questions to which something applies, if there are any."""
    places = [entry.record.where.removeprefix(f"{entry.table.parent}/") for entry in entries if applies(entry)]
    if places:
        yield f"{len(places):,} of the {len(entries):,} questions {what}: {join_names(places, 5)}."
