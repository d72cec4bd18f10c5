"""A user's tables as rows of the question table, each in a split, with all that is wrong or odd about them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmf_dpt import limits
from mmf_dpt.data.images.finder import ImageFinder
from mmf_dpt.data.questions.answers import most_common_answer
from mmf_dpt.data.questions.split_names import canonical_split, split_in_name
from mmf_dpt.data.questions.table import image_lot, sort_by_hash
from mmf_dpt.data.sheets.columns import Columns, describe_columns, normalize_name
from mmf_dpt.data.sheets.reading import read_rows
from mmf_dpt.data.sheets.records import Record, records_of
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.tables import Row

# Without splits, test and val each get this share of the images.
HELD_OUT_SHARE = 0.1

# So many answers to a question are taken for people's votes, as in VQA; fewer, for alternatives that are all right.
MIN_VOTES = 10

# VQA-RAD has no split column. The value in one of these starts with "test" for its test questions.
PHRASE_TYPE_COLUMNS = ("phrasetype", "qidpara")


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
    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def read_own_questions(
    tables: Mapping[Path, str | None], columns: Columns, finder: ImageFinder, stable_split: bool
) -> OwnQuestions:
    """Read the `tables`, each of which has the split that its name gives, or None."""
    read = OwnQuestions()
    entries = _read_entries(tables, columns, finder, read.errors)
    if not entries:
        return read
    entries = _with_splits(entries, stable_split, read.errors)
    read.notices += _answer_notices(entries)
    entries = _without_unanswered(entries, read)
    ids = _question_ids(entries, read.errors)
    spellings = _usual_spellings(entries)
    for entry, question_id in zip(entries, ids, strict=True):
        answers = [spellings[answer.casefold()] for answer in entry.record.answers]
        row = {"id": question_id, "image_id": entry.image_id, "question": entry.record.question, "split": entry.split}
        labels = labels_of(answers, entry.record.long_answers)
        read.rows.append({**row, **labels, "others": json.dumps(entry.record.others)})
    read.first = entries[0] if entries else None
    read.notices += _repeat_notices(entries)
    return read


def labels_of(answers: list[str], left_out: int = 0) -> Row:
    """The question table's three columns for a question's `answers`, of which it had `left_out` more."""
    are_votes = len(answers) + left_out >= MIN_VOTES and len(answers) > 1
    return {
        "answer": most_common_answer(answers) if answers else None,
        "answers": answers if are_votes else None,
        "accepted": answers if len(answers) > 1 and not are_votes else None,
    }


def _read_entries(
    tables: Mapping[Path, str | None], columns: Columns, finder: ImageFinder, errors: list[str]
) -> list[Entry]:
    entries: list[Entry] = []
    for table, table_split in tables.items():
        first_error = len(errors)
        try:
            for row in read_rows(table, columns):
                try:
                    for record in records_of(row, columns):
                        image_id = finder.find(record.image, record.where, table)
                        split = canonical_split(record.split or table_split or "")
                        entries.append(Entry(record, table, len(entries) + 1, image_id, split))
                except UserError as error:
                    errors.append(str(error))
        except UserError as error:  # It comes first, as it may be the cause of its rows' errors.
            errors.insert(first_error, str(error))
    return entries


def _with_splits(entries: list[Entry], stable_split: bool, errors: list[str]) -> list[Entry]:
    """The entries with the splits that they name; or else all in test, if none has an answer; or else by image."""
    if any(entry.split for entry in entries):
        errors += [f"{entry.record.where} has no split, unlike other rows." for entry in entries if not entry.split]
        return [entry for entry in entries if entry.split]
    if not any(entry.record.answers for entry in entries):
        return [replace(entry, split="test") for entry in entries]
    marked = ["test" if _is_marked_as_test(entry.record) else "train" for entry in entries]
    if stable_split and set(marked) == {"train", "test"}:  # Release 1 did not read the mark.
        splits = marked
    else:
        splits = split_by_image([entry.image_id for entry in entries], stable_split)
    return [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]


def _is_marked_as_test(record: Record) -> bool:
    phrase_types = (value for name, value in record.others.items() if normalize_name(name) in PHRASE_TYPE_COLUMNS)
    return any(value.startswith("test") for value in phrase_types)


def split_by_image(image_ids: Sequence[str], stable_split: bool) -> list[str]:
    """A split for each question, from its image's id. Test, and then train, get at least one image."""
    images = set(image_ids)
    if len(images) < 2:
        return ["test"] * len(image_ids)
    held_out = _held_out_by_lot(images) if stable_split else _held_out_by_rank(images)
    return [held_out.get(image_id, "train") for image_id in image_ids]


def _held_out_by_lot(image_ids: set[str]) -> dict[str, str]:
    """The val and test images. Each draws a lot from its id alone, so new photos move no trained one into those."""
    lots = {image: image_lot(image) for image in image_ids}
    lowest, *others, _highest = sorted(lots, key=lots.__getitem__)
    held_out = {lowest: "test"}
    for image in others:
        if lots[image] < 2 * HELD_OUT_SHARE:
            held_out[image] = "test" if lots[image] < HELD_OUT_SHARE else "val"
    return held_out


def _held_out_by_rank(image_ids: set[str]) -> dict[str, str]:
    """The val and test images, as exact shares. An image's place then depends on the others."""
    images = sort_by_hash(image_ids)
    val_count = round(HELD_OUT_SHARE * len(images))
    test_count = max(val_count, 1)
    test_images = images[:test_count]
    val_images = images[test_count : test_count + val_count]
    return dict.fromkeys(test_images, "test") | dict.fromkeys(val_images, "val")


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


def _usual_spellings(entries: Sequence[Entry]) -> dict[str, str]:
    """The most common spelling of each answer, by its case-folded form: "Yes" and "yes" are one answer."""
    counts = Counter(answer for entry in entries for answer in entry.record.answers)
    spellings: dict[str, str] = {}
    for answer, _ in counts.most_common():
        spellings.setdefault(answer.casefold(), answer)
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


def _repeat_notices(entries: Sequence[Entry]) -> Iterator[str]:
    def asked(entry: Entry) -> tuple[str, str]:
        return entry.image_id, entry.record.question.casefold()

    trained = {asked(entry) for entry in entries if entry.split == "train"}
    is_repeat = "are held out, but train has the same question on the same image"
    yield from _count(entries, lambda entry: entry.split != "train" and asked(entry) in trained, is_repeat)


def _count(entries: Sequence[Entry], applies: Callable[[Entry], bool], what: str) -> Iterator[str]:
    """A line on the questions to which something applies, if there are any."""
    places = [entry.record.where.removeprefix(f"{entry.table.parent}/") for entry in entries if applies(entry)]
    if places:
        yield f"{len(places):,} of the {len(entries):,} questions {what}: {join_names(places, 5)}."
