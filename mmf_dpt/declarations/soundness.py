"""The signs that the grammar has gone wrong. The plain fallback is then better than its statement."""

from itertools import pairwise

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.words import Words

# In German, "was", "will" and "am" open questions too.
GERMAN = w.word_set("im ist sind auf der das dem ein eine für")
NO_SUBJECTS_END = w.ARTICLES | w.word_set("of to as and or all more most than vs")


def is_english(question: Words) -> bool:
    return not w.has_any(question, GERMAN) or w.has_any(question[1:], w.DETERMINERS | w.PRONOUNS)


def is_sound(statement: Words) -> bool:
    """Whether it has a subject before its verb, a place for its blank, and nothing left of the question."""
    return _has_subject(statement) and _has_room_for_the_blank(statement) and not _has_leftovers(statement)


def _has_subject(statement: Words) -> bool:
    verb = w.find_first(statement, w.AUXILIARIES - {"can"})
    if verb == len(statement) or any(MASK in word for word in statement[:verb]):
        return True
    last = statement[verb - 1] if verb else "the"
    return last not in NO_SUBJECTS_END and not (w.is_adjective(last) and not w.can_be_noun(last))


def _has_room_for_the_blank(statement: Words) -> bool:
    if MASK not in statement:
        return True
    blank = statement.index(MASK)
    before, after = statement[:blank], statement[blank + 1 :]
    if after[:1] and (after[0] in w.DETERMINERS or after == ["as"]):
        return False
    follows_passive = len(before) > 2 and before[-1] == "the" and before[-3] in w.BE and w.is_participle(before[-2])
    return not (follows_passive and not w.is_gerund(before[-2]))


def _has_leftovers(statement: Words) -> bool:
    has_bare_article = any(
        first in w.ARTICLES and second in w.ARTICLES | w.BE | {"of"} for first, second in pairwise(statement)
    )
    is_modal_without_verb = any(
        first in w.MODALS - {"can"} and second in w.ARTICLES for first, second in pairwise(statement)
    )
    return has_bare_article or is_modal_without_verb or w.has_any(statement, ("what", "how", "why"))
