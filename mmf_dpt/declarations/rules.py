"""The declarer that needs no training: a small grammar of English questions."""

from collections.abc import Sequence
from pathlib import Path

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.choices import declare_choice, offers_choice
from mmf_dpt.declarations.interface import MASK, Declarer
from mmf_dpt.declarations.wh_questions import declare_wh
from mmf_dpt.declarations.words import Words
from mmf_dpt.files.cache import digest

HEDGES = [hedge.split() for hedge in ("do you think", "do you suppose", "would you say", "maybe", "perhaps")]
ROUGHLY = w.word_set("approximately roughly exactly")
QUESTION_OPENERS = w.AUXILIARIES | w.WH_WORDS


class RuleDeclarer(Declarer):
    """The grammar as a `Declarer`."""

    @property
    def key(self) -> str:
        """A digest of the grammar's own source, so that no edit can meet a stale cache."""
        source_files = sorted(Path(__file__).parent.glob("*.py"))
        return digest([path.read_text(encoding="utf-8") for path in source_files])

    def __call__(self, questions: Sequence[str]) -> list[str]:
        declared = {question: declare(question) for question in set(questions)}
        return [declared[question] for question in questions]


def declare(question: str) -> str:
    """A question's declaration: "What color are the gloves?" -> "the gloves are [MASK].", and yes/no -> "[MASK]"."""
    words = _main_clause(w.split_words(question))
    opener = w.word_at(words, 0)
    wh_indices = [index for index, word in enumerate(words) if word in w.WH_WORDS]
    if opener in w.AUXILIARIES:
        if not offers_choice(words):
            return MASK
        statement = declare_choice(words)
    elif opener == "any":  # "Any carrots?"
        return MASK
    elif wh_indices:
        # In "the man who is smiling holds what", the first wh-word only opens a relative clause.
        is_fronted = opener in w.WH_WORDS or opener in w.PREPOSITIONS
        wh_index = wh_indices[0] if is_fronted else wh_indices[-1]
        statement = declare_wh(words, wh_index)
    else:
        statement = ["the", "answer", "is", MASK]
    return " ".join(statement).replace(" ,", ",") + "."


def _main_clause(words: Words) -> Words:
    """Drop what only frames the question: "in this photo, ...", "... do you think ...", "..., a cup or a bowl"."""
    if w.word_at(words, 0) in ROUGHLY:
        words = words[1:]
    if "," in words and words[0] not in QUESTION_OPENERS:
        after_comma = words[words.index(",") + 1 :]
        if w.word_at(after_comma, 0) in QUESTION_OPENERS:
            words = after_comma
    if "," in words and words[0] not in w.AUXILIARIES:
        comma = words.index(",")
        if "or" in words[comma:]:
            words = words[:comma]
    for hedge in HEDGES:
        words = _without_hedge(words, hedge)
    return words


def _without_hedge(words: Words, hedge: Words) -> Words:
    """`words` without the first `hedge` in them, unless that would leave no question."""
    starts = [index for index in range(len(words)) if words[index : index + len(hedge)] == hedge]
    if not starts or words == hedge:
        return words
    before = words[: starts[0]]
    after = words[starts[0] + len(hedge) :]
    if len(hedge) > 1:
        after = _as_question(after)
        if not before and w.word_at(after, 0) not in w.AUXILIARIES:
            return words
    return before + after


def _as_question(statement: Words) -> Words:
    """Move the verb to the front. After "do you think" it stands where a statement has it."""
    for index, word in enumerate(statement):
        is_in_relative_clause = index > 1 and statement[index - 1] in w.RELATIVES
        if word in w.BE and not is_in_relative_clause:
            return [word, *statement[:index], *statement[index + 1 :]]
    return statement
