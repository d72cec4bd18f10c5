"""Whether an answer is right: one rule for a user's own data, and for a benchmark its official one."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from mmf_dpt.data.questions.answers import most_common_answer
from mmf_dpt.data.questions.soft_scores import NUMBERS, soft_score
from mmf_dpt.files.tables import Row

# So many answers to a question are taken for people's votes, as in VQA; fewer, for alternatives that are all right.
MIN_VOTES = 10
DIGITS = {word: str(number) for number, word in enumerate(NUMBERS)}

# An answer's score from 0 to 1, for a labelled row of a question table.
Rule = Callable[[Row, str], float]


@lru_cache(maxsize=2**16)
def answer_key(answer: str) -> str:
    """Equal for two spellings of one answer: "Red." and "red", "two" and "2", "$ 5" and "$5".

    Accents, articles, signs and other marks count, as in "A+", "-5" and "<5".
    """
    text = unicodedata.normalize("NFC", answer).casefold().strip()
    words = (text.rstrip(". ") or text).split()
    spelled = " ".join(DIGITS.get(word, word) for word in words)
    return re.sub(r" ?([^\w ]) ?", r"\1", spelled)


def labels_by_key(answers: Sequence[str]) -> dict[str, int]:
    """The place of the first of `answers` with each key."""
    return {answer_key(answer): label for label, answer in reversed(list(enumerate(answers)))}


def question_key(question: str) -> str:
    """Equal for two spellings of one question."""
    return answer_key(question.rstrip("? "))


def labels_of(answers: list[str], left_out: int = 0, scores: Mapping[str, float] | None = None) -> Row:
    """The question table's columns for a question's `answers`, of which it had `left_out` more, and their `scores`."""
    are_votes = len(answers) + left_out >= MIN_VOTES and len(answers) > 1 and not scores
    return {
        "answer": most_common_answer(answers) if answers else None,
        "answers": answers if are_votes else None,
        "accepted": answers if len(answers) > 1 and not are_votes else None,
        "scores": json.dumps(scores) if scores else None,
    }


def accepted_answers(row: Row) -> list[str]:
    """The best answers to a labelled question: its `accepted` ones, or else its one `answer`."""
    return row.get("accepted") or [row["answer"]]


def answer_scores(row: Row) -> Mapping[str, float]:
    """What each answer scores that scores anything, for a question without votes."""
    return json.loads(row["scores"]) if row.get("scores") else dict.fromkeys(accepted_answers(row), 1.0)


def own_score(row: Row, answer: str) -> float:
    """The rule for own data, in which the spelling does not count."""
    key = answer_key(answer)
    if votes := _votes(row):
        return soft_score(key, [answer_key(vote) for vote in votes])
    return max((score for truth, score in answer_scores(row).items() if answer_key(truth) == key), default=0.0)


def official_score(row: Row, answer: str) -> float:
    """VQA's soft score where several people answered, and else GQA's exact match."""
    votes = _votes(row)
    return soft_score(answer, votes) if votes else answer_scores(row).get(answer, 0.0)


def rule_of(dataset: str) -> Rule:
    return own_score if dataset == "dpt_custom" else official_score


def _votes(row: Row) -> Sequence[str]:
    return row["answers"] if len(row["answers"] or ()) > 1 else ()
