"""Questions that open with an auxiliary and offer alternatives: "Is this a bed or a cabinet?"."""

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.clauses import head_end, shorten, uninvert
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.words import Words

SIDES = w.word_set("left right top bottom")
SEEMING = w.word_set("look seem appear")
PHOTO_NOUNS = w.word_set("photo picture photograph")
# The copula that replaces "do ... look" and its like.
COPULAS = {"do": ["are"], "does": ["is"], "did": ["was"]}


def offers_choice(question: Words) -> bool:
    """Whether the answer is one of the alternatives. "Are there cups or plates?" is answered with yes or no."""
    if "or" not in question[2:-1] or question[-1] in ("not", "no"):
        return False
    asks_for_existence = question[1] == "there" or "see" in question[1:4] or w.has_any(question, ("any", "either"))
    return not asks_for_existence or _offers_numbers(question)


def _offers_numbers(question: Words) -> bool:
    """Whether it is like "Are there 1 or 2 ovens?"."""
    match question:
        case [_, "there", first, "or", second, *_]:
            return w.is_number(first) and w.is_number(second)
    return False


def declare_choice(question: Words) -> Words:
    """The statement for a question that `offers_choice`, with one blank for all its alternatives."""
    auxiliary = question[0]
    if _offers_numbers(question):
        return ["there", auxiliary, MASK, *question[5:]]
    last_or = max(index for index, word in enumerate(question[:-1]) if word == "or")
    first = question[1:last_or]
    second = question[last_or + 1 :]
    if "," in first:  # "red, green or blue"
        first = first[: first.index(",")] or first
    start, blank = _locate_alternative(first, second)
    lead = first[: max(start, 1)]  # What both alternatives share.

    if auxiliary in w.BE and lead == ["the"]:  # "Is the tub or the sink nearer?" offers two subjects.
        predicate = second[2:] if second[0] == "the" else second[1:]
        return ["the", MASK, auxiliary, *predicate]
    if auxiliary in w.BE:
        verb_start = _shared_verb_start(lead)
        return [*shorten(lead[:verb_start]), auxiliary, *lead[verb_start:], *blank]
    if seeming_verbs := [index for index in range(1, len(lead)) if lead[index] in SEEMING]:
        subject = lead[: seeming_verbs[-1]]
        copula = COPULAS.get(auxiliary, [auxiliary, "be"])
        return [*shorten(subject), *copula, *blank]
    return uninvert(auxiliary, lead).end_with(blank)


def _locate_alternative(first: Words, second: Words) -> tuple[int, Words]:
    """Where the first alternative starts in `first`, judged by the form of the `second`; and the blank for both."""
    if w.has_any(first, SIDES) and w.has_any(second[:3], SIDES):
        return _locate_side(first, second)

    opener = second[0]
    articles = [index for index in range(1, len(first)) if first[index] in w.ARTICLES]
    if opener in w.ARTICLES and articles:
        article = "the" if opener == "the" else "a"
        return articles[-1], [article, MASK]

    prepositions = [index for index in range(1, len(first)) if first[index] in w.PREPOSITIONS]
    if opener in w.PREPOSITIONS and prepositions:
        start = prepositions[-1]
        if first[start] == opener:  # "on the bed or on the floor"
            has_article = w.word_at(second, 1) == "the"
            return start, [opener, "the", MASK] if has_article else [opener, MASK]
        shared_object = second[1:] if start == len(first) - 1 else []  # "above or below the table"
        return start, [MASK, *shared_object]

    start = len(first) - 1
    if start > 2 and first[start - 1] == "and":  # "black and white"
        start -= 2
    elif start > 2 and (_is_compound(first[start - 1], first[start]) or _shares_its_noun(first, second)):
        start -= 1
    return start, [MASK]


def _locate_side(first: Words, second: Words) -> tuple[int, Words]:
    """The same for two sides, as in "to the left or to the right of the car"."""
    start = max(index for index, word in enumerate(first) if word in SIDES)
    if first[start - 1] == "the":
        start -= 1
    preposition = "to"
    if start > 1 and first[start - 1] in w.PREPOSITIONS:
        start -= 1
        preposition = first[start]

    second_side = w.find_first(second, SIDES)
    landmark_start = w.find_first(second, ["of"], second_side) + 1
    landmark = shorten(second[landmark_start:])
    if not landmark or landmark[-1] in PHOTO_NOUNS:
        landmark = ["the", "image"]
    return start, [preposition, "the", MASK, "of", *landmark]


def _is_compound(first: str, second: str) -> bool:
    """Whether two words are one alternative, as "looking down" and "short sleeved" are."""
    if second in w.PREPOSITIONS:
        return w.is_participle(first)
    return w.is_adjective(first) and second.endswith("ed")


def _shares_its_noun(first: Words, second: Words) -> bool:
    """Whether the alternatives are like "red wine or white wine"."""
    return first[-1] == second[-1] and not w.can_be_base_verb(first[-2])


def _shared_verb_start(lead: Words) -> int:
    """Where the verb starts that both alternatives complete: "made of" in "is the sink made of porcelain or wood"."""
    start = len(lead)
    while start > 1 and lead[start - 1] in w.PREPOSITIONS:
        start -= 1
    is_past_subject = start > max(head_end(lead), 1)
    if is_past_subject and w.is_participle(lead[start - 1]) and lead[start - 2] not in w.BE | w.ARTICLES:
        start -= 1
    return start
