"""The declarer that needs no training: a small grammar of English questions."""

from collections.abc import Sequence
from pathlib import Path

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.choices import declare_choice, offers_choice
from mmf_dpt.declarations.framing import bare_question
from mmf_dpt.declarations.interface import MASK, Declarer
from mmf_dpt.declarations.soundness import is_english, is_sound
from mmf_dpt.declarations.wh_questions import declare_wh
from mmf_dpt.files.cache import digest

FALLBACK = ["the", "answer", "is", MASK]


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
    words = bare_question(question)
    opener = w.word_at(words, 0)
    wh_indices = [index for index, word in enumerate(words) if word in w.WH_WORDS]
    if not is_english(words):
        statement = FALLBACK
    elif opener in w.AUXILIARIES:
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
        statement = FALLBACK
    return " ".join(statement if is_sound(statement) else FALLBACK).replace(" ,", ",") + "."
