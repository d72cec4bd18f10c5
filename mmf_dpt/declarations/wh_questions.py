"""Questions with a wh-phrase: the phrase becomes a blank, and goes back to where an answer would stand."""

from dataclasses import dataclass

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.circumstances import declare_circumstance
from mmf_dpt.declarations.clauses import Clause, head_end, opens_noun_phrase, shorten, uninvert
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.words import Words

# Nouns whose values are said with no article: "the shirt is red". A value is not said of its owner: "the price is $5".
VALUES = w.word_set("time number brand year date price temperature word purpose origin")
PROPERTIES = VALUES | w.word_set(
    "color colour colors colours shape size pattern material height length width weight depth age gender race tone "
    "texture weather name"
)
KINDS = w.word_set("kind kinds type types sort sorts")
ADVERBS = w.word_set("where when why how")


@dataclass(frozen=True)
class WhPhrase:
    """ "on which side": the `prepositions` "on", the `word` "which", and the `noun` "side"."""

    prepositions: Words
    word: str
    noun: Words

    @property
    def counts(self) -> bool:
        return (self.word == "how" and self.noun[:1] in (["many"], ["much"])) or self.noun[:2] == ["number", "of"]

    @property
    def is_adverbial(self) -> bool:
        return self.word in ADVERBS and not self.counts

    @property
    def is_property(self) -> bool:
        return bool(self.noun) and self.noun[0] in PROPERTIES and not self.counts

    @property
    def category(self) -> Words:
        """ "vehicle" in "which kind of vehicle"."""
        return self.noun[2:] if self.noun[:1] and self.noun[0] in KINDS and self.noun[1:2] == ["of"] else self.noun

    @property
    def blank(self) -> Words:
        if self.counts:
            return [*self.prepositions, MASK, *self.noun[1 + (self.noun[0] == "number") :]]
        if self.is_adverbial:
            return [*(self.prepositions or ["in"]), "the", MASK] if self.word == "where" else [MASK]
        if self.is_property:
            return [*(word for word in self.prepositions if word != "of"), MASK]
        if self.word == "whose":
            return [*self.prepositions, "the", f"{MASK}'s", *self.noun]
        if self.noun[:1] in (["side"], ["part"]):
            whole = self.noun[2:] if self.noun[-1] not in ("side", "part", "photo", "picture") else ["the", "image"]
            return [*self.prepositions, "the", MASK, "of", *whole]
        return [*self.prepositions, "the", MASK]


def declare_wh(question: Words, at: int) -> Words:
    """Declare a question whose wh-word is `question[at]`."""
    before, word, after = question[:at], question[at], question[at + 1 :]
    is_fronted = not before or (before[0] in w.PREPOSITIONS and before[-1] in w.PREPOSITIONS)
    if not is_fronted and before[0] not in w.PREPOSITIONS and after[:1] not in ([verb] for verb in w.AUXILIARIES):
        end = next((at for at, token in enumerate(after) if token in w.AUXILIARIES), len(after))
        is_in_subject = not w.AUXILIARIES & {*before}  # "The peel of what fruit is on the table?"
        return [*_declare_in_place(before, WhPhrase([], word, after[:end])), *(after[end:] if is_in_subject else [])]
    end = _phrase_end(word, after)
    noun = after[:end] if word in ("what", "which", "whose", "how") else []
    phrase, rest = WhPhrase(before if is_fronted else [], word, noun), after[end:]
    if not rest:
        return (
            [*(["it", "is"] if noun[:1] == ["much"] else ["there", "are"]), *phrase.blank]
            if phrase.counts
            else _name(phrase)
        )
    if rest[0] in w.AUXILIARIES and _is_inverted(phrase, rest[0], rest[1:]):
        return _declare_inverted(phrase, uninvert(rest[0], rest[1:]))
    return _declare_subject(phrase, rest)


def _phrase_end(word: str, after: Words) -> int:
    """The wh-phrase runs up to the question's own verb."""
    for at, token in enumerate(after):
        if token in w.RELATIVES and after[at + 1 : at + 2] and after[at + 1] in w.AUXILIARIES:
            later = [n for n in range(at + 2, len(after)) if after[n] in w.AUXILIARIES]
            return later[0] if later else len(after)
        if token in w.AUXILIARIES:
            return at
        follows = after[at + 1] if at + 1 < len(after) else ""
        if w.can_be_finite_verb(token) and (not at or after[at - 1] not in w.DETERMINERS | {"of", "many"}):
            no_later_verb = not w.AUXILIARIES & {*after[at + 1 :]}
            if no_later_verb and (w.is_usually_verb(token) or (follows != "of" and w.is_function_word(follows))):
                return at
            if not at and (word == "who" or follows in w.DETERMINERS):
                return at
        if at and w.is_plural(after[at - 1]) and w.is_usually_verb(token) and w.can_be_base_verb(token):
            return at
    return 0 if word == "who" else len(after)


def _is_inverted(phrase: WhPhrase, auxiliary: str, rest: Words) -> bool:
    """Whether a subject follows the auxiliary. If not, the wh-phrase is the subject."""
    if auxiliary in w.HAVE and not phrase.is_adverbial:
        return opens_noun_phrase(rest) and any(map(w.is_participle, rest[head_end(rest) :][:1]))
    if auxiliary in w.DO or phrase.prepositions or (phrase.is_adverbial and rest):
        return bool(rest)
    return opens_noun_phrase(rest)


def _declare_in_place(before: Words, phrase: WhPhrase) -> Words:
    """ "The fence is what color?" needs no reordering."""
    verbs = [at for at, word in enumerate(before) if at and word in w.BE and before[at - 1] not in w.RELATIVES]
    lead = [*shorten(before[: verbs[-1]]), *before[verbs[-1] :]] if verbs else before
    return [*lead, *([MASK] if lead[-1] == "doing" else phrase.blank)]


def _declare_subject(phrase: WhPhrase, rest: Words) -> Words:
    if phrase.counts and rest[0] in w.BE and rest[1:] and rest[1] in w.PREPOSITIONS | {"here"}:
        return ["there", rest[0], *phrase.blank, *rest[1:]]
    if phrase.counts or phrase.word == "whose":
        return [*phrase.blank, *rest]
    if phrase.category == ["material"] and rest[:2] in (["makes", "up"], ["make", "up"]):
        return [*shorten(rest[2:]), "is", "made", "of", MASK]
    if phrase.noun and phrase.noun[0] not in w.PREPOSITIONS | {"one", "ones"} and phrase.word != "how":
        return _name(phrase)
    return ["the", MASK, *_without_relative_clause(rest)]


def _without_relative_clause(predicate: Words) -> Words:
    starts = (at for at, word in enumerate(predicate[:-1]) if at > 1 and word in w.RELATIVES)
    return predicate[: next((at for at in starts if not w.is_function_word(predicate[at - 1])), len(predicate))]


def _name(phrase: WhPhrase) -> Words:
    """ "Which kind of vehicle is in front of the flag?" -> "the vehicle is a [MASK]"."""
    names_owner = (
        phrase.is_property and phrase.noun[1:] and not w.is_function_word(phrase.noun[1])
    )  # "what color light"
    category = shorten(phrase.noun[1:] if names_owner else phrase.category) or ["answer"]
    if category == ["furniture"]:  # It cannot be counted, so it cannot be "a chair".
        category = ["piece", "of", "furniture"]
    lead = category if category[0] in w.DETERMINERS else ["the", *category]
    if _is_plural(category):
        return [*lead, "are", MASK]
    return [*lead, "is", *([] if phrase.is_property or not phrase.category else ["a"]), MASK]


def _is_plural(phrase: Words) -> bool:
    return w.is_plural(phrase[phrase.index("of") - 1 if "of" in phrase else -1])


def _declare_inverted(phrase: WhPhrase, clause: Clause) -> Words:
    subject, verb = clause.subject, clause.verb
    if not (phrase.counts or phrase.prepositions) and (
        statement := declare_circumstance(phrase.word, phrase.noun, clause)
    ):
        return statement
    if subject == ["there"]:
        return clause.around(phrase.blank) if phrase.counts else clause.then(phrase.blank)
    if verb[-1] in ("called", "named"):
        return _declare_identity(subject, verb[0])
    if verb[0] in w.BE and verb[1:] in (["doing"], ["like"]):
        return Clause(subject, verb[:1], clause.rest).around([MASK])
    if phrase.prepositions and not phrase.is_property:
        return clause.then(phrase.blank)
    if phrase.word == "how" and not phrase.noun:
        return clause.then([MASK])
    if phrase.noun[:1] == ["side"] and len(verb) == 1:
        return clause.around(["on", *phrase.blank])
    if phrase.is_property or phrase.is_adverbial:
        if phrase.noun[:1] == ["material"] and len(verb) == 1 and verb[0] in w.BE:
            return clause.around(["made", "of", MASK])
        if verb[0] in w.HAVE:
            return clause.around([MASK, *phrase.noun])
        if verb[0] in w.BE and verb[-1] not in ("of", "from", "wearing"):
            return Clause(subject, verb[:1]).around([MASK])
        return clause.around([MASK, *phrase.noun[1:]] if phrase.is_property else [MASK])
    if len(verb) == 1 and verb[0] in w.BE and not phrase.counts and phrase.word != "whose":
        return _declare_identity(subject, verb[0])
    return clause.around([MASK] if verb[1:] in (["made", "of"], ["made", "from"]) else phrase.blank)


def _declare_identity(subject: Words, copula: str) -> Words:
    """ "What is the vehicle?" -> "the vehicle is a [MASK]"; "What is the color of the car?" -> "the car is [MASK]"."""
    head = head_end(subject)
    asks_property = head > 0 and subject[head - 1] in PROPERTIES
    if asks_property and subject[head : head + 1] == ["of"] and subject[head + 1 :]:
        owner = shorten(subject[head + 1 :])
        if subject[head - 1] in VALUES:
            return [*shorten(subject), "of", *owner, copula, MASK]
        copula = ("are" if _is_plural(owner) else "is") if copula in ("is", "are") else copula
        return [*owner, copula, *(["a"] if subject[head - 1] == "name" and copula == "is" else []), MASK]
    return [*shorten(subject), copula, *([] if asks_property or copula in ("are", "were") else ["a"]), MASK]
