"""Which of a table's columns hold the image, the questions, their choices and answers, the id and the split."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from mmf_dpt.data.sheets.layouts import ROLES, Layout
from mmf_dpt.errors import UserError, join_names, require_choice
from mmf_dpt.options import reject_unknown_keys

AUTO = "auto"

# The names of a column that says outright that it has the right answer.
TRUTHS = (
    *("correctanswer", "rightanswer", "trueanswer", "gtanswer", "groundtruth", "correctchoice", "correctoption"),
    *("answerindex", "answeridx", "correctchoiceidx", "answerkey", "answerlabel"),
)
# In lower case and without spaces or marks. Where a table has several, the first is read.
COLUMN_NAMES = {
    "image": (
        *("image", "imagepath", "imagefile", "imagename", "filename", "file", "photo", "picture", "img", "images"),
        *("imageid", "imagefilename", "imgname", "imgpath", "imgfile", "photoname", "photoid", "imageurl", "imgid"),
        "figurepath",
    ),
    "question": ("question", "questions", "questiontext", "sent", "query", "text", "prompt"),
    "answer": ("answer", "answers", "directanswers", "multiplechoiceanswer", *TRUTHS, "label"),
    "choices": ("choices", "options", "answerchoices", "answeroptions"),
    "id": ("questionid", "qid", "qaid", "id", "qidunique"),
    "split": ("split", "subset"),
}
CONVERSATIONS = ("messages", "conversations", "conversation", "texts")
NESTED_QUESTIONS = ("qa", "qas", "qapairs", "instruction")
# Side by side these are all right, unless another column says which is, or each has its own question.
NUMBERED_ANSWER = re.compile(r"answers?(\d{0,4})")
NUMBERED_QUESTION = re.compile(r"(?:q|question)(\d{1,4})")
OPTION = re.compile(r"(?:choice|option|opt)(\d{1,3}|[a-z])|(?:answer|ans|op)?([a-j])")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """A column's name in lower case, without spaces or marks."""
    return re.sub(r"[\W_]", "", name.casefold())


class Slot(NamedTuple):
    """The places of one question's cells in a row. In a sheet with a column for each, the column's name `asks`."""

    question: Sequence[int]
    answers: Sequence[int]
    asks: str | None = None
    choices: Sequence[int] = ()  # One cell with all, or a cell for each.
    first_number: int | None = None  # That of the first of numbered columns of choices.


@dataclass(frozen=True)
class Columns:
    """The option `columns`. A role has a column's name, "auto" for any of COLUMN_NAMES, or None for no column.

    `questions` are the columns of a sheet that has one for each question. By default those are the ones with a "?".
    An answer that is a choice's number counts from `count_from`.
    """

    image: str | None = AUTO
    question: str | None = AUTO
    answer: str | None = AUTO
    choices: str | None = AUTO
    id: str | None = AUTO
    split: str | None = AUTO
    questions: tuple[str, ...] = ()
    count_from: int | None = None
    layout: Layout = field(default_factory=Layout)

    @classmethod
    def of(cls, section: Mapping[str, object], layout: object = None) -> "Columns":
        reject_unknown_keys(section, [*ROLES, "questions", "count_from"], "columns")
        roles = {role: None if section[role] is None else str(section[role]) for role in ROLES if role in section}
        questions = section.get("questions") or ()
        names = (
            questions
            if isinstance(questions, Sequence) and not isinstance(questions, str)
            else str(questions).split("|")
        )
        count_from = section.get("count_from")
        if count_from is not None:
            require_choice("columns.count_from", str(count_from), ("0", "1"))
        return cls(
            **roles,
            questions=tuple(map(str, names)),
            count_from=None if count_from is None else int(str(count_from)),
            layout=Layout.of(layout or {}),
        )

    def find(self, role: str, names: Iterable[str]) -> Sequence[int]:
        """The places among a row's column `names` of those that hold `role`."""
        return _find(getattr(self, role), role, tuple(names))

    def slots(self, names: Iterable[str]) -> Sequence[Slot]:
        """Where a row with these column `names` has each of its questions."""
        return _slots(self, tuple(names))

    def is_header(self, names: Iterable[str]) -> bool:
        """Whether these name an image and a question, or a nested record that may hold both."""
        listed = list(names)
        if self.layout.describes_records:
            return sum(map(bool, listed)) > 1
        normalized = set(map(normalize_name, listed))
        if normalized & set(CONVERSATIONS) or normalized >= {"data", "annotations"}:
            return True
        return bool(self.find("image", listed) and (self.slots(listed) or normalized & set(NESTED_QUESTIONS)))

    def needed_roles(self) -> list[str]:
        """Those that a table must have a column for."""
        return list(dict.fromkeys(["image", "question", *self.named()]))

    def named(self) -> dict[str, str]:
        """The names that the user gave, by role."""
        return {role: getattr(self, role) for role in ROLES if getattr(self, role) not in (AUTO, None)}


@dataclass(frozen=True)
class AnswerColumns(Columns):
    """Those of a second file, which has answers by the ids of their questions."""

    def is_header(self, names: Iterable[str]) -> bool:
        listed = list(names)
        return bool(self.find("id", listed) and self.find("answer", listed))


def parse_columns(pairs: Iterable[str] | None) -> dict[str, str | None]:
    """The section `columns`, from the command line's `answer=truth`. Nothing after the sign means no column."""
    section: dict[str, str | None] = {}
    for pair in pairs or ():
        role, sign, name = pair.partition("=")
        if not sign:
            raise UserError(f"--column takes a role and a column's name, as in answer=truth, and not '{pair}'.")
        section[role] = name or None
    return section


@lru_cache(maxsize=1024)
def _find(chosen: str | None, role: str, names: tuple[str, ...]) -> Sequence[int]:
    normalized = [normalize_name(name) for name in names]
    if chosen is None:
        return ()
    if (role, chosen) == ("answer", AUTO) and (numbered := _matching(NUMBERED_ANSWER, names)):
        return list(numbered)
    for wanted in COLUMN_NAMES[role] if chosen == AUTO else [normalize_name(chosen)]:
        if wanted in normalized:
            return [place for place, name in enumerate(normalized) if name == wanted]
    return ()


def _matching(pattern: re.Pattern[str], names: Sequence[str]) -> dict[int, str]:
    """By their places, the names that match, each with the number or letter that it ends in."""
    matches = enumerate(pattern.fullmatch(normalize_name(name)) for name in names)
    return {place: match[match.lastindex or 0] for place, match in matches if match}


@lru_cache(maxsize=1024)
def _slots(columns: Columns, names: tuple[str, ...]) -> Sequence[Slot]:
    if columns.questions:
        places = [(name, _find(name, "question", names)) for name in columns.questions]
        return [Slot((), found, asks=names[found[0]]) for _, found in places if found]
    question = columns.find("question", names)
    numbered = _matching(NUMBERED_QUESTION, names)
    if question and question[0] not in numbered:
        return [_slot_with_choices(columns, names, question)]
    if numbered and (question or columns.question == AUTO):
        in_order = sorted(numbered, key=lambda place: int(numbered[place]))
        chosen = [place for place in in_order if not question or place in question]
        return [Slot([place], _answers_numbered(columns, names, numbered[place], len(chosen))) for place in chosen]
    has_a_role = {place for role in ("image", "id", "split") for place in columns.find(role, names)}
    asking = [place for place, name in enumerate(names) if re.search("[?\uff1f]", name) and place not in has_a_role]
    return [Slot((), [place], asks=names[place]) for place in asking] if columns.question == AUTO else []


def _answers_numbered(columns: Columns, names: tuple[str, ...], number: str, questions: int) -> Sequence[int]:
    """The answer to the question q2 is answer2 or a2. A question that is alone may have any."""
    own = [place for place, name in enumerate(names) if re.fullmatch(f"(a|ans|answers?){number}", normalize_name(name))]
    if columns.answer == AUTO and own:
        return own
    has_numbered_answers = columns.answer == AUTO and any(_matching(NUMBERED_ANSWER, names).values())
    return columns.find("answer", names) if questions == 1 and not has_numbered_answers else ()


def _slot_with_choices(columns: Columns, names: tuple[str, ...], question: Sequence[int]) -> Slot:
    answers = columns.find("answer", names)
    if columns.choices is None:
        return Slot(question, answers)
    taken = {place for role in columns.named().keys() - {"choices"} for place in columns.find(role, names)}
    if listed := [place for place in columns.find("choices", names) if place not in taken]:
        return Slot(question, answers, choices=listed[:1])

    options = _in_order({place: mark for place, mark in _matching(OPTION, names).items() if place not in taken})
    if options:
        answers = answers or _truth_beside(columns, names, options)
    else:
        options = _in_order(
            {place: mark for place, mark in _matching(NUMBERED_ANSWER, names).items() if place not in taken}
        )
        truth = _truth_beside(columns, names, options)
        if not (options and truth):
            return Slot(question, answers)
        answers = truth
    first_mark = next(iter(options.values()))
    return Slot(
        question, answers, choices=list(options), first_number=int(first_mark) if first_mark.isdigit() else None
    )


def _in_order(marks: Mapping[int, str]) -> dict[int, str]:
    """Of columns with these `marks` by their places, the series: two or more numbers, or letters from a and b on."""
    numbered = sorted((int(mark), place) for place, mark in marks.items() if mark.isdecimal())
    lettered = sorted((mark, place) for place, mark in marks.items() if mark.isalpha())
    if len(numbered) > 1:
        return {place: str(number) for number, place in numbered}
    return {place: letter for letter, place in lettered} if {"a", "b"} <= set(marks.values()) else {}


def _truth_beside(columns: Columns, names: tuple[str, ...], options: Mapping[int, str]) -> Sequence[int]:
    """The column that says which of the `options` is right. `predict`'s column `correct` does not."""
    if columns.answer != AUTO:
        return columns.find("answer", names)
    plain = ("answer",) if "1" in options.values() else ()
    unless_predicted = () if "prediction" in names else ("correct",)
    found = (_find(name, "answer", names) for name in (*TRUTHS, *plain, *unless_predicted, "label"))
    return next(filter(None, found), ())


def describe_columns(names: Iterable[str]) -> str:
    """The end of an error about a missing column."""
    found = join_names((repr(name[:40]) for name in names if name.strip()), 30) or "none"
    return f"Its columns are {found}. Rename one, or name it in the option `columns`, or with --column."
