"""Questions of place, time, reason and manner. Their blank ends the statement, after a word that the verb picks."""

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.clauses import Clause, head_end
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.words import Words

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


def declare_circumstance(word: str, noun: Words, clause: Clause) -> Words | None:
    """The statement for the wh-phrase `word noun`; None if that asks for no circumstance."""
    predicate = [*clause.verb, *clause.rest]
    is_copula = clause.verb[0] in w.BE and clause.verb[1:] in ([], ["not"]) and clause.subject != ["there"]
    if word == "where":
        return clause.then([*_place_preposition(predicate), "the", MASK])
    if word == "why":
        return [*_split_copula(clause), "because", MASK] if is_copula else clause.then(["because", MASK])
    if word == "when":
        return clause.then(["at", MASK])
    if is_copula or clause.subject == ["there"] or predicate[-1] in w.PREPOSITIONS:
        return None
    if word == "how":
        link = _manner_link(noun, clause)
        return None if link is None else clause.then([*link, MASK])
    if noun[:1] == ["time"] and not TELLING & {*predicate}:
        return clause.then(["at", MASK])
    if noun in (["way"], ["direction"]):
        return clause.then([MASK])
    return clause.then(["in", "the", MASK]) if noun and predicate[-1] in SITUATED else None


def _place_preposition(predicate: Words) -> Words:
    if predicate[-1] in w.PREPOSITIONS:
        return []
    return [next((word for word, verbs in PLACE_PREPOSITIONS.items() if predicate[-1] in verbs), "in")]


def _split_copula(clause: Clause) -> Words:
    """With no verb to split at, the subject has kept the predicate: "the grass green" -> "the grass is green"."""
    at = max(head_end(clause.subject), 1)
    if at == len(clause.subject) > 1:
        at -= 1
    return [*clause.subject[:at], *clause.verb, *clause.subject[at:]]


def _manner_link(degree: Words, clause: Clause) -> Words | None:
    if degree == ["long"] and "been" in clause.verb:
        return ["for"]
    if degree:
        return [] if degree[0] in DEGREES and not clause.rest else None
    if KNOWING & {*clause.verb}:
        return ["because"]
    is_passive = clause.verb[0] in w.BE and not w.is_gerund(clause.verb[-1])
    return ["with"] if is_passive and clause.rest else None
