"""The declarer that needs no training: a small grammar of English questions."""

from collections.abc import Sequence
from pathlib import Path

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.choices import declare_choice, offers_choice
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.wh_questions import declare_wh
from mmf_dpt.declarations.words import Words
from mmf_dpt.files.cache import digest

HEDGES = [hedge.split() for hedge in ("do you think", "do you suppose", "would you say", "maybe", "perhaps")]
ROUGHLY = w.word_set("approximately roughly exactly")


class RuleDeclarer:
    fallbacks = 0

    @property
    def key(self) -> str:
        """The grammar's own source, so that no edit can meet a stale cache."""
        return digest([path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])

    def __call__(self, questions: Sequence[str]) -> list[str]:
        declared = {question: declare(question) for question in set(questions)}
        return [declared[question] for question in questions]


def declare(question: str) -> str:
    """ "What color are the gloves?" -> "the gloves are [MASK]."; a yes/no question -> "[MASK]"."""
    words = _main_clause(w.split_words(question))
    if words and words[0] in w.AUXILIARIES:
        if not offers_choice(words):
            return MASK
        statement = declare_choice(words)
    elif words[:1] == ["any"]:  # "Any carrots?"
        return MASK
    elif wh_words := [at for at, word in enumerate(words) if word in w.WH_WORDS]:
        # In "the man who is smiling holds what", the first wh-word only opens a relative clause.
        is_fronted = wh_words[0] == 0 or words[0] in w.PREPOSITIONS
        statement = declare_wh(words, wh_words[0 if is_fronted else -1])
    else:
        statement = ["the", "answer", "is", MASK]
    return " ".join(statement).replace(" ,", ",") + "."


def _main_clause(words: Words) -> Words:
    """Drop what only frames the question: "in this photo, ...", "... do you think ...", "..., a cup or a bowl"."""
    words = words[bool(words) and words[0] in ROUGHLY :]
    if "," in words and words[0] not in w.AUXILIARIES | w.WH_WORDS:
        later = words[words.index(",") + 1 :]
        if later and later[0] in w.AUXILIARIES | w.WH_WORDS:
            words = later
    if "," in words and words[0] not in w.AUXILIARIES and "or" in words[words.index(",") :]:
        words = words[: words.index(",")]
    for hedge in HEDGES:
        at = next((at for at in range(len(words)) if words[at : at + len(hedge)] == hedge), None)
        if at is not None and len(words) > len(hedge):
            inner = words[at + len(hedge) :]
            if len(hedge) > 1:
                inner = _as_question(inner)
                if not at and not (inner and inner[0] in w.AUXILIARIES):
                    continue
            words = words[:at] + inner
    return words


def _as_question(statement: Words) -> Words:
    """After "do you think" the verb stands where a statement has it: move it to the front."""
    for at, word in enumerate(statement):
        if word in w.BE and (at < 2 or statement[at - 1] not in w.RELATIVES):
            return [word, *statement[:at], *statement[at + 1 :]]
    return statement
