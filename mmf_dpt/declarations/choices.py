"""Questions that open with an auxiliary and offer alternatives: "Is this a bed or a cabinet?"."""

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.clauses import head_end, shorten, uninvert
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.words import Words

SIDES = w.word_set("left right top bottom")
SEEMING = w.word_set("look seem appear")


def offers_choice(question: Words) -> bool:
    """ "Are there cups or plates?" has an "or" too, but is answered with yes or no."""
    asks_for_existence = question[1:2] == ["there"] or "see" in question[1:4] or bool({"any", "either"} & {*question})
    if "or" not in question[2:-1] or question[-1] in ("not", "no"):
        return False
    return not asks_for_existence or _offers_numbers(question)


def _offers_numbers(question: Words) -> bool:
    """ "Are there 1 or 2 ovens?" """
    return question[1:4:2] == ["there", "or"] and all(map(w.is_number, question[2:5:2]))


def declare_choice(question: Words) -> Words:
    auxiliary, body = question[0], question[1:]
    if _offers_numbers(question):
        return ["there", auxiliary, MASK, *question[5:]]
    at = len(body) - 2 - body[-2::-1].index("or")
    first, second = body[:at], body[at + 1 :]
    if "," in first:  # "red, green or blue"
        first = first[: first.index(",")] or first
    start, filler = _first_alternative(first, second)
    lead = first[: max(start, 1)]
    if auxiliary in w.BE and lead == ["the"]:  # "Is the tub or the sink nearer?" offers two subjects.
        return ["the", MASK, auxiliary, *second[1 + (second[0] == "the") :]]
    if auxiliary in w.BE:
        verb = _shared_verb(lead)
        return [*shorten(lead[: len(lead) - len(verb)]), auxiliary, *verb, *filler]
    if seeming := [at for at, word in enumerate(lead) if at and word in SEEMING]:
        copula = {"do": ["are"], "does": ["is"], "did": ["was"]}.get(auxiliary, [auxiliary, "be"])
        return [*shorten(lead[: seeming[-1]]), *copula, *filler]
    return uninvert(auxiliary, lead).then(filler)


def _first_alternative(first: Words, second: Words) -> tuple[int, Words]:
    """Where the first alternative starts, judged by the form of the second; and the blank for both."""
    opener = second[0]
    sides = [at for at, word in enumerate(first) if word in SIDES]
    if sides and (other := next((at for at, word in enumerate(second[:3]) if word in SIDES), None)) is not None:
        start = sides[-1] - (first[sides[-1] - 1] == "the")
        preposition = first[start - 1 : start] if start > 1 and first[start - 1] in w.PREPOSITIONS else []
        landmark = shorten(second[second.index("of", other) + 1 :]) if "of" in second[other:] else []
        if landmark[-1:] in ([], ["photo"], ["picture"], ["photograph"]):
            landmark = ["the", "image"]
        return start - len(preposition), [*(preposition or ["to"]), "the", MASK, "of", *landmark]
    if opener in w.ARTICLES or opener in w.PREPOSITIONS:
        kind = w.ARTICLES if opener in w.ARTICLES else w.PREPOSITIONS
        if starts := [at for at, word in enumerate(first) if at and word in kind]:
            start = starts[-1]
            if opener in w.ARTICLES:
                return start, ["the" if opener == "the" else "a", MASK]
            if first[start] == opener:
                return start, [opener, *(["the"] if second[1:2] == ["the"] else []), MASK]
            return start, [MASK, *(second[1:] if start == len(first) - 1 else [])]
    start = len(first) - 1
    if start > 2 and first[start - 1] == "and":  # "black and white"
        start -= 2
    elif start > 2 and _is_compound(first[start - 1], first[start]):
        start -= 1
    return start, [MASK]


def _is_compound(first: str, second: str) -> bool:
    """As "looking down" and "short sleeved" are."""
    if second in w.PREPOSITIONS:
        return w.is_participle(first)
    return w.is_adjective(first) and second.endswith("ed")


def _shared_verb(lead: Words) -> Words:
    """What both alternatives complete, as "made of" does in "is the sink made of porcelain or wood"."""
    end = len(lead)
    while end > 1 and lead[end - 1] in w.PREPOSITIONS:
        end -= 1
    if end > max(head_end(lead), 1) and w.is_participle(lead[end - 1]) and lead[end - 2] not in w.BE | w.ARTICLES:
        end -= 1
    return lead[end:]
