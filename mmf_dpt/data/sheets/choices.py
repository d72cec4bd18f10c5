"""A question's own choices, and an answer that is given as the letter or the number of one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.errors import UserError, join_names

LETTER = re.compile(r"(?:(?:the )?(?:answer|option)(?: is|:)? )?\(?([a-z])[.):]?\.?", re.IGNORECASE)
NUMBER = re.compile(r"([0-9]{1,4})(?:\.0)?")
# What an option starts with: "A. ", "(A) " or "A:".
MARK = re.compile(r"\(?([A-Z])[.):]\s*")
MARK_IN_A_QUESTION = re.compile(r"(?<=\s)\(?([A-Z])[.):]\s")
OPTIONS_HEADING = re.compile(r"\s*(options|choices)\s*:\s*$", re.IGNORECASE)


def without_marks(options: Sequence[str]) -> list[str]:
    """The options, less their letters if each starts with its own."""
    marks = [MARK.match(option) for option in options]
    lettered = zip(ascii_uppercase, options, marks, strict=False)
    has_marks = all(
        not option or (mark and mark[1] == letter and option[mark.end() :]) for letter, option, mark in lettered
    )
    if not has_marks or len(options) > len(ascii_uppercase):
        return list(options)
    return [option[mark.end() :] if mark else option for option, mark in zip(options, marks, strict=True)]


def options_in(question: str) -> tuple[str, list[str]]:
    """A question without the options "A. red B. blue" that it ends in, and those. The last ends with its line."""
    marks = list(MARK_IN_A_QUESTION.finditer(question))
    if len(marks) < 2 or "".join(mark[1] for mark in marks) != ascii_uppercase[: len(marks)]:
        return question, []
    asked = OPTIONS_HEADING.sub("", question[: marks[0].start()].rstrip())
    if not (asked.endswith(("?", ":", ".")) or "\n" in question[len(asked) : marks[0].start()]):
        return question, []
    ends = [*(mark.start() for mark in marks[1:]), len(question)]
    options = [question[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=True)]
    last, _, rest = options[-1].partition("\n")
    if last.endswith("?"):  # They are part of the question's own sentence.
        return question, []
    return f"{asked} {rest}", [option.rstrip(",; ") for option in (*options[:-1], last)]


def may_be_a_code(answer: str) -> bool:
    return bool(LETTER.fullmatch(answer) or NUMBER.fullmatch(answer))


@dataclass(frozen=True)
class Codes:
    """How all of a user's tables name the right choice. One row cannot tell, as "2" may be a choice or its number."""

    are_letters: bool = False
    are_numbers: bool = False
    count_from: int | None = None

    @classmethod
    def of(cls, answered: Iterable[tuple[str, Sequence[str]]], count_from: int | None) -> "Codes":
        """From each answer with its question's options, and from what the user says of their numbers."""
        are_letters = are_numbers = are_texts = True
        seen_counts = set()
        for answer, options in answered:
            are_texts = are_texts and _by_text(answer, options) is not None
            are_letters = are_letters and bool(LETTER.fullmatch(answer))
            are_numbers = are_numbers and bool(NUMBER.fullmatch(answer))
            if number := NUMBER.fullmatch(answer):
                seen_counts |= {first for first, end in ((0, 0), (1, len(options))) if int(number[1]) == end}
        if count_from is not None:
            return cls(are_letters and not are_texts, True, count_from)
        told = seen_counts.pop() if len(seen_counts) == 1 else None
        return cls(are_letters and not are_texts, are_numbers and not are_texts, told)

    def choice(self, answer: str, options: Sequence[str], first_number: int | None, where: str) -> str:
        """The option that `answer` means. Columns of options may be numbered from `first_number`."""
        letter = LETTER.fullmatch(answer)
        number = NUMBER.fullmatch(answer)
        chosen = _by_text(answer, options)
        if letter and (self.are_letters or chosen is None):
            chosen = _at(ascii_uppercase.find(letter[1].upper()), options)
        elif number and self.are_numbers:
            first = first_number if self.count_from is None else self.count_from
            if first is None:
                raise UserError(
                    f"{where}: the answer {answer} is a choice's number, but the table does not show whether "
                    "those count from 0 or from 1. Set `columns.count_from`, or pass --column count_from=0 or 1."
                )
            chosen = _at(int(number[1]) - first, options)
        if chosen is None:
            raise UserError(
                f"{where}: the answer '{answer[:60]}' is none of its choices, {join_names(filter(None, options))}. "
                "If those are no choices, set `columns.choices` to null, or pass --column choices=."
            )
        return chosen


def _at(index: int, options: Sequence[str]) -> str | None:
    return (options[index] or None) if 0 <= index < len(options) else None


def _by_text(answer: str, options: Sequence[str]) -> str | None:
    """The option that is spelled as `answer` is, with or without its letter."""
    if same := [option for option in options if option and answer_key(option) == answer_key(answer)]:
        return same[0]
    mark = MARK.match(answer)
    option = _at(ascii_uppercase.index(mark[1]), options) if mark else None
    return option if mark and option and answer_key(option) == answer_key(answer[mark.end() :]) else None
