"""Questions of place, time, reason and manner. Their blank ends the statement, after a word that the verb picks."""

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.clauses import Clause, head_end
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.words import Words

# The preposition that a place takes after each verb. After any other it is "in".
PLACE_PREPOSITIONS = {
    "at": w.word_set("looking pointing pointed staring aiming aimed"),
    "to": w.word_set("going heading headed go goes went lead leads"),
    "on": w.word_set("sitting standing lying laying resting sleeping walking perched written printed hanging mounted"),
}
# "What country is this located?" has lost its "in".
SITUATED = w.word_set("located situated taken")
# "What time does the clock show?" asks for an object, not for when.
TELLING = w.word_set("say says read reads show shows showing indicate indicates display displays displaying")
KNOWING = w.word_set("know tell")
DEGREES = w.word_set("hard fast high far often well")


def declare_circumstance(wh_word: str, noun: Words, clause: Clause) -> Words | None:
    """The statement for the wh-phrase `wh_word noun`; None if that asks for no circumstance."""
    predicate = [*clause.verb, *clause.rest]
    is_copula = clause.verb[0] in w.BE and clause.verb[1:] in ([], ["not"]) and clause.subject != ["there"]
    if wh_word == "where":
        return clause.end_with([*_place_preposition(predicate), "the", MASK])
    if wh_word == "why":
        statement = _split_copula(clause) if is_copula else clause.end_with([])
        return [*statement, "because", MASK]
    if wh_word == "when":
        return clause.end_with(["at", MASK])
    if is_copula or clause.subject == ["there"] or predicate[-1] in w.PREPOSITIONS:
        return None
    if wh_word == "how":
        link = _manner_link(noun, clause)
        return None if link is None else clause.end_with([*link, MASK])
    if noun[:1] == ["time"] and not w.has_any(predicate, TELLING):
        return clause.end_with(["at", MASK])
    if noun in (["way"], ["direction"]):
        return clause.end_with([MASK])
    if noun and predicate[-1] in SITUATED:
        return clause.end_with(["in", "the", MASK])
    return None


def _place_preposition(predicate: Words) -> Words:
    """The preposition to put before a place; empty if the predicate ends with one."""
    if predicate[-1] in w.PREPOSITIONS:
        return []
    for preposition, verbs in PLACE_PREPOSITIONS.items():
        if predicate[-1] in verbs:
            return [preposition]
    return ["in"]


def _split_copula(clause: Clause) -> Words:
    """The statement for a clause whose subject has kept the predicate, as there was no verb to split at.

    "the grass green" -> "the grass is green".
    """
    words = clause.subject
    subject_end = max(head_end(words), 1)
    if len(words) > 1 and subject_end == len(words):
        subject_end -= 1
    return [*words[:subject_end], *clause.verb, *words[subject_end:]]


def _manner_link(degree: Words, clause: Clause) -> Words | None:
    """The words that lead to the blank of a question with "how"; None if it asks for no circumstance."""
    if degree == ["long"] and "been" in clause.verb:
        return ["for"]
    if degree:
        return [] if degree[0] in DEGREES and not clause.rest else None
    if w.has_any(clause.verb, KNOWING):
        return ["because"]
    is_passive = clause.verb[0] in w.BE and not w.is_gerund(clause.verb[-1])
    return ["with"] if is_passive and clause.rest else None
