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
# "Which animal is brown?" is answered by a kind of animal.
CATEGORIES = w.word_set(
    "one ones animal animals vehicle vehicles food fruit fruits vegetable vegetables device devices appliance "
    "appliances furniture clothing item items object objects place drink dessert meat"
)
KINDS = w.word_set("kind kinds type types sort sorts")
# After "what" these are verbs, though they could be nouns.
EXPLAINING = w.word_set("causes caused indicates suggests shows makes surrounds covers supports")
ADVERBS = w.word_set("where when why how")
# The wh-words that a noun or an adjective can follow: "which side", "how tall".
TAKE_NOUNS = w.word_set("what which whose how")


@dataclass(frozen=True)
class WhPhrase:
    """A wh-phrase. "on which side" has the `prepositions` "on", the `word` "which", and the `noun` "side"."""

    prepositions: Words
    word: str
    noun: Words

    @property
    def first_noun(self) -> str:
        """The word after the wh-word, or ""."""
        return w.word_at(self.noun, 0)

    @property
    def is_count(self) -> bool:
        """Whether it is "how many", "how much" or "what number of"."""
        return (self.word == "how" and self.first_noun in ("many", "much")) or self.noun[:2] == ["number", "of"]

    @property
    def is_adverbial(self) -> bool:
        """Whether it asks where, when, why or how, and not for a count."""
        return self.word in ADVERBS and not self.is_count

    @property
    def is_property(self) -> bool:
        """Whether it asks for a property, as "what color" does."""
        return self.first_noun in PROPERTIES and not self.is_count

    @property
    def category(self) -> Words:
        """The noun without its "kind of": "vehicle" in "which kind of vehicle"."""
        if self.first_noun in KINDS and w.word_at(self.noun, 1) == "of":
            return self.noun[2:]
        return self.noun

    @property
    def blank(self) -> Words:
        """What stands for the phrase in a statement: "on which side" -> "on the [MASK] of the image"."""
        if self.is_count:
            counted = self.noun[2:] if self.first_noun == "number" else self.noun[1:]
            return [*self.prepositions, MASK, *counted]
        if self.word == "where":
            prepositions = self.prepositions or ["in"]
            return [*prepositions, "the", MASK]
        if self.is_adverbial:
            return [MASK]
        if self.is_property:
            prepositions = [word for word in self.prepositions if word != "of"]
            return [*prepositions, MASK]
        if self.word == "whose":
            return [*self.prepositions, "the", f"{MASK}'s", *self.noun]
        if self.first_noun in ("side", "part"):
            is_of_image = self.noun[-1] in ("side", "part", "photo", "picture")
            whole = ["the", "image"] if is_of_image else self.noun[2:]
            return [*self.prepositions, "the", MASK, "of", *whole]
        return [*self.prepositions, "the", MASK]


def declare_wh(question: Words, wh_index: int) -> Words:
    """The statement for a question whose wh-word is `question[wh_index]`."""
    before = question[:wh_index]
    wh_word = question[wh_index]
    after = question[wh_index + 1 :]
    if before and before[0] not in w.PREPOSITIONS and w.word_at(after, 0) not in w.AUXILIARIES:
        return _declare_in_place(before, wh_word, after)

    is_fronted = bool(before) and before[0] in w.PREPOSITIONS and before[-1] in w.PREPOSITIONS
    prepositions = before if is_fronted else []
    end = _phrase_end(wh_word, after)
    noun = after[:end] if wh_word in TAKE_NOUNS else []
    phrase = WhPhrase(prepositions, wh_word, noun)
    rest = after[end:]
    if not rest:
        return _declare_fragment(phrase)
    if rest[0] in w.AUXILIARIES and _is_inverted(phrase, rest[0], rest[1:]):
        return _declare_inverted(phrase, uninvert(rest[0], rest[1:]))
    return _declare_subject(phrase, rest)


def _phrase_end(wh_word: str, after: Words) -> int:
    """How many of the words `after` the wh-word are part of its phrase, which runs up to the question's own verb."""
    for index, word in enumerate(after):
        if word in w.RELATIVES and w.word_at(after, index + 1) in w.AUXILIARIES:
            return w.find_first(after, w.AUXILIARIES, start=index + 2)  # The one after the relative clause's.
        if word in w.AUXILIARIES or _is_main_verb(wh_word, after, index):
            return index
    return 0 if wh_word == "who" else len(after)


def _is_main_verb(wh_word: str, after: Words, index: int) -> bool:
    """Whether `after[index]` is the question's verb, as "wears" is in "which man wears a hat"."""
    word = after[index]
    previous = after[index - 1] if index > 0 else ""
    following = w.word_at(after, index + 1)
    if index == 0 and word in EXPLAINING and following not in w.AUXILIARIES | {"of"}:
        return True
    if w.can_be_finite_verb(word) and previous not in w.DETERMINERS | {"of", "many"}:
        looks_like_verb = w.is_usually_verb(word) or (following != "of" and w.is_function_word(following))
        if looks_like_verb and not w.has_any(after[index + 1 :], w.AUXILIARIES):
            return True
        if index == 0 and (wh_word == "who" or following in w.DETERMINERS):
            return True
        is_between_nouns = index > 0 and w.is_noun(previous) and bool(following) and not w.is_function_word(following)
        if is_between_nouns and wh_word != "how" and not w.has_any(after, w.AUXILIARIES):
            return True
    follows_plural = index > 0 and w.is_plural(previous)  # "which animals eat grass"
    return follows_plural and w.can_be_base_verb(word) and (w.is_usually_verb(word) or following in w.ARTICLES)


def _is_inverted(phrase: WhPhrase, auxiliary: str, rest: Words) -> bool:
    """Whether a subject follows the auxiliary. If not, the wh-phrase is the subject."""
    if not rest:
        return False
    if auxiliary in w.HAVE and not phrase.is_adverbial:
        after_subject = rest[head_end(rest) :]
        return opens_noun_phrase(rest) and bool(after_subject) and w.is_participle(after_subject[0])
    if auxiliary in w.MODALS and not phrase.is_adverbial and w.can_be_base_verb(rest[0]) and rest[0] != "people":
        return False  # "What can cause this?"
    if auxiliary in w.DO or phrase.prepositions or phrase.is_adverbial:
        return True
    return opens_noun_phrase(rest)


def _declare_in_place(before: Words, wh_word: str, after: Words) -> Words:
    """The statement for a question that needs no reordering: "The fence is what color?"."""
    copulas = [
        index for index in range(1, len(before)) if before[index] in w.BE and before[index - 1] not in w.RELATIVES
    ]
    lead = before
    if copulas:
        subject_end = copulas[-1]
        lead = [*shorten(before[:subject_end]), *before[subject_end:]]
    end = w.find_first(after, w.AUXILIARIES)
    blank = [MASK] if lead[-1] == "doing" else WhPhrase([], wh_word, after[:end]).blank
    is_in_subject = not w.has_any(before, w.AUXILIARIES)  # "The peel of what fruit is on the table?"
    predicate = after[end:] if is_in_subject else []
    return [*lead, *blank, *predicate]


def _declare_fragment(phrase: WhPhrase) -> Words:
    """The statement for a question with no verb: "How many dogs?", "What animal?"."""
    if not phrase.is_count:
        return _declare_category(phrase)
    if phrase.first_noun == "much":
        return ["it", "is", *phrase.blank]
    return ["there", "are", *phrase.blank]


def _declare_subject(phrase: WhPhrase, predicate: Words) -> Words:
    """The statement for a question whose wh-phrase is its subject: "Who is holding the cup?"."""
    verb = predicate[0]
    if phrase.is_count and verb in w.BE and w.word_at(predicate, 1) in w.PREPOSITIONS | {"here"}:
        return ["there", verb, *phrase.blank, *predicate[1:]]
    if phrase.is_count or phrase.word == "whose":
        return [*phrase.blank, *predicate]
    if phrase.category == ["material"] and predicate[:2] in (["makes", "up"], ["make", "up"]):
        return [*shorten(predicate[2:]), "is", "made", "of", MASK]
    if _picks_by_adjective(phrase, predicate):
        return ["the", *predicate[1:], *phrase.noun, verb, "the", MASK]
    if phrase.first_noun == "side":
        return ["it", "is", "the", MASK, "side"]
    if phrase.noun and phrase.first_noun not in w.PREPOSITIONS | {"one", "ones"} and phrase.word != "how":
        return _declare_category(phrase)
    return ["the", MASK, *_without_relative_clause(predicate)]


def _picks_by_adjective(phrase: WhPhrase, predicate: Words) -> bool:
    """Whether it is like "Which shelf is empty?", which asks for one of several, and not for what kind they are."""
    is_one_noun = phrase.word == "which" and len(phrase.noun) == 1 and phrase.first_noun not in CATEGORIES
    return is_one_noun and len(predicate) == 2 and predicate[0] in w.BE and w.is_adjective(predicate[1])


def _without_relative_clause(predicate: Words) -> Words:
    for index in range(2, len(predicate) - 1):
        if predicate[index] in w.RELATIVES and not w.is_function_word(predicate[index - 1]):
            return predicate[:index]
    return predicate


def _declare_category(phrase: WhPhrase) -> Words:
    """A statement from the noun alone: "Which kind of vehicle is near the flag?" -> "the vehicle is a [MASK]"."""
    owner = phrase.noun[1:]  # "light" in "what color light"
    names_owner = phrase.is_property and bool(owner) and not w.is_function_word(owner[0])
    category = shorten(owner if names_owner else phrase.category) or ["answer"]
    if category == ["furniture"]:  # It cannot be counted, so it cannot be "a chair".
        category = ["piece", "of", "furniture"]
    subject = category if category[0] in w.DETERMINERS else ["the", *category]
    if _is_plural(category):
        return [*subject, "are", MASK]
    if phrase.is_property or not phrase.category:
        return [*subject, "is", MASK]
    return [*subject, "is", "a", MASK]


def _is_plural(phrase: Words) -> bool:
    head = phrase[phrase.index("of") - 1] if "of" in phrase else phrase[-1]
    return w.is_plural(head)


def _declare_inverted(phrase: WhPhrase, clause: Clause) -> Words:
    """The statement for a question with a subject after its auxiliary: "What is the man holding?"."""
    if not (phrase.is_count or phrase.prepositions):
        statement = declare_circumstance(phrase.word, phrase.noun, clause)
        if statement:
            return statement
    subject = clause.subject
    verb = clause.verb
    if subject == ["there"]:
        return clause.fill_gap(phrase.blank) if phrase.is_count else clause.end_with(phrase.blank)
    if verb[-1] in ("called", "named"):
        return _declare_identity(subject, verb[0])
    if phrase.word == "what" and not (phrase.noun or phrase.prepositions) and _has_no_gap(clause):
        return _declare_identity(subject, verb[0])
    if verb[0] in w.BE and verb[1:] in (["doing"], ["like"]):
        return Clause(subject, verb[:1], clause.rest).fill_gap([MASK])
    if phrase.prepositions and not phrase.is_property:
        return clause.end_with(phrase.blank)
    if phrase.word == "how" and not phrase.noun:
        return clause.end_with([MASK])
    if phrase.first_noun == "side" and verb[0] in w.BE and verb[-1] not in w.PREPOSITIONS and not w.is_gerund(verb[-1]):
        return clause.fill_gap(["on", *phrase.blank])
    if phrase.is_property or phrase.is_adverbial:
        return _declare_property(phrase, clause)
    if len(verb) == 1 and verb[0] in w.BE and not phrase.is_count and phrase.word != "whose":
        return _declare_identity(subject, verb[0])
    if verb[1:] in (["made", "of"], ["made", "from"]):
        return clause.fill_gap([MASK])
    return clause.fill_gap(phrase.blank)


def _has_no_gap(clause: Clause) -> bool:
    """Whether its verb only describes its subject: "[what is] the bump seen on the left", "... touching the wall"."""
    *_, last = clause.verb
    if clause.verb[0] not in w.BE or len(clause.verb) == 1 or not w.is_participle(last):
        return False
    return not w.is_gerund(last) or w.word_at(clause.rest, 0) in w.ARTICLES


def _declare_property(phrase: WhPhrase, clause: Clause) -> Words:
    """The statement for an inverted question such as "What color is the car?" or "How tall is the man?"."""
    verb = clause.verb
    if phrase.first_noun == "material" and len(verb) == 1 and verb[0] in w.BE:
        return clause.fill_gap(["made", "of", MASK])
    if verb[0] in w.HAVE:
        return clause.fill_gap([MASK, *phrase.noun])
    owner = phrase.noun[1:] if phrase.is_property else []  # "shirt" in "what color shirt"
    is_object = len(verb) > 1 and bool(owner) and not w.is_function_word(owner[0])
    if verb[0] in w.BE and verb[-1] not in ("of", "from", "wearing") and not is_object:
        return Clause(clause.subject, verb[:1]).fill_gap([MASK])
    return clause.fill_gap([MASK, *owner])


def _declare_identity(subject: Words, copula: str) -> Words:
    """The statement for a question that asks what its subject is.

    "What is the vehicle?" -> "the vehicle is a [MASK]"; "What is the color of the car?" -> "the car is [MASK]".
    """
    end = head_end(subject)
    head = subject[end - 1] if end > 0 else ""
    names_owner = w.word_at(subject, end) == "of" and end + 1 < len(subject)
    if head in PROPERTIES and names_owner:
        owner = shorten(subject[end + 1 :])
        if head in VALUES:
            return [*shorten(subject), "of", *owner, copula, MASK]
        if copula in ("is", "are"):
            copula = "are" if _is_plural(owner) else "is"
        article = ["a"] if head == "name" and copula == "is" else []
        return [*owner, copula, *article, MASK]
    article = [] if head in PROPERTIES or copula in ("are", "were") else ["a"]
    return [*shorten(subject), copula, *article, MASK]
