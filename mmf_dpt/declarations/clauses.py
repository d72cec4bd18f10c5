"""Undoing a question's inversion: where its subject ends, and where the questioned phrase came from."""

from dataclasses import dataclass, field

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.words import Words

# Nouns that say little without their "of" phrase: "piece of furniture".
PARTITIVES = w.word_set("kind kinds type types sort piece pieces item items pair group bunch slice")
NOUNS_IN_ING = w.word_set("building finding painting drawing ceiling clothing railing topping swelling opening")
POSSESSIVE_ENDINGS = ("'s", "'")
# The word after one of these is no verb.
NOT_BEFORE_VERBS = (w.DETERMINERS - w.DEMONSTRATIVES - {"all", "both"}) | w.PREPOSITIONS
# One of these right after a preposition shows that the latter is stranded: "sitting on ___ in the park".
ADJUNCT_PREPOSITIONS = w.word_set("in on at with for")


@dataclass(frozen=True)
class Clause:
    """A statement with a gap: `subject verb ___ rest`."""

    subject: Words
    verb: Words
    rest: Words = field(default_factory=list)

    def fill_gap(self, filler: Words) -> Words:
        """The statement, with its subject shortened and `filler` in the gap."""
        return [*shorten(self.subject), *self.verb, *filler, *self.rest]

    def end_with(self, filler: Words) -> Words:
        """The statement, with its subject shortened and `filler` at the end."""
        return [*shorten(self.subject), *self.verb, *self.rest, *filler]


def head_end(phrase: Words) -> int:
    """Where the noun phrase that opens `phrase` ends, not counting what modifies it from behind."""
    if not phrase:
        return 0
    if phrase[0] in w.PRONOUNS:
        return 1
    has_noun = False
    for index, word in enumerate(phrase):
        if word in w.DETERMINERS and (index == 0 or phrase[:index] in (["all"], ["both"])):
            continue
        following = phrase[index + 1 :]
        is_joining_and = word == "and" and has_noun and bool(following)
        is_inner_of = word == "of" and index > 0 and (phrase[index - 1] in PARTITIVES or not has_noun)
        if is_joining_and or is_inner_of:
            return index + 1 + head_end(following)
        is_noun_can = word == "can" and index > 0  # "the trash can"
        if w.is_function_word(word) and not is_noun_can:
            return index
        if word in ("not", "so") or w.leading_long_preposition(phrase[index:]):
            return index
        precedes_noun = bool(following) and w.is_noun(following[0])
        if has_noun and w.is_participle(word) and not precedes_noun:
            return index
        if word.endswith(POSSESSIVE_ENDINGS):
            has_noun = False  # What is owned is still to come.
        elif not (w.is_adjective(word) or w.is_participle(word)):
            has_noun = True
    return len(phrase)


def shorten(phrase: Words) -> Words:
    """A noun phrase without its modifiers: "the white shirt near the door" -> "the shirt".

    The prompt keeps the question, and so the detail.
    """
    head = phrase[: head_end(phrase)] or phrase
    determiner_end = 1 if w.word_at(head, 0) in w.DETERMINERS else 0
    noun_start = determiner_end
    for index in range(determiner_end, len(head) - 1):
        word = head[index]
        if w.is_function_word(head[index + 1]) or word == "and" or word.endswith(POSSESSIVE_ENDINGS):
            break
        if w.is_adjective(word):
            noun_start = index + 1
    if w.word_at(head, noun_start) == "and" or w.word_at(head, 0) in ("a", "an"):
        return head
    return head[:determiner_end] + head[noun_start:]


def opens_noun_phrase(phrase: Words) -> bool:
    """Whether a noun phrase comes first: in "[what is] the man holding", but not in "holding the cup" or "red"."""
    if not phrase or w.leading_long_preposition(phrase):
        return False
    if phrase[0] in w.DETERMINERS or phrase[0] in w.PRONOUNS:
        return True
    return w.is_noun(phrase[0]) and not w.is_participle(phrase[0]) and len(phrase) > 1


def stranded_start(phrase: Words) -> int:
    """Where the prepositions start that end `phrase` without an object; `len(phrase)` if there are none."""
    start = len(phrase)
    while start > 0:
        if preposition := w.trailing_long_preposition(phrase[:start]):
            start -= len(preposition)
        elif phrase[start - 1] in w.PREPOSITIONS:
            start -= 1
        else:
            break
    return start


def uninvert(auxiliary: str, phrase: Words) -> Clause:
    """Turn `auxiliary subject predicate` into a statement with a gap. `phrase` is all after the auxiliary."""
    negation = ["not"] if phrase[:1] == ["not"] else []
    phrase = phrase[len(negation) :]
    subject_end = _predicate_start(phrase) if auxiliary in w.BE | w.HAVE else _base_verb_index(phrase)
    while 1 < subject_end < len(phrase) and _modifies_verb(phrase[subject_end - 1]):
        subject_end -= 1
    subject = phrase[:subject_end]
    predicate = negation + phrase[subject_end:]
    gap = 0 if subject == ["there"] else _gap_index(predicate)
    if auxiliary in w.DO and predicate and w.can_be_base_verb(predicate[0]):
        verb = [w.conjugate(predicate[0], auxiliary), *predicate[1:gap]]
    else:
        verb = [auxiliary, *predicate[:gap]]
    return Clause(subject, verb, predicate[gap:])


def _modifies_verb(word: str) -> bool:
    return word in ("not", "more", "most", "less") or w.is_adverb(word)


def _predicate_start(phrase: Words) -> int:
    """Where the predicate starts after "be" or "have": at the main participle, a stranded preposition, or the end."""
    if phrase[:1] == ["there"]:
        return 1
    if "been" in phrase[1:] and not w.has_any(phrase[1:], w.RELATIVES):
        return phrase.index("been", 1)
    after_head = max(head_end(phrase), 1)
    if _is_one_relative_clause(phrase[after_head:]):
        return len(phrase)

    stranded = stranded_start(phrase)
    before_stranded = stranded - 1
    verb_follows_head = _can_be_main_participle(phrase, after_head)
    verb_comes_last = _can_be_main_participle(phrase, before_stranded)
    opens_verb_chain = w.word_at(phrase, after_head) == "being" or w.word_at(phrase, after_head + 1) == "to"
    if verb_follows_head and (opens_verb_chain or not verb_comes_last):
        return after_head
    if verb_comes_last:
        return before_stranded
    if stranded == len(phrase) or (stranded > 0 and phrase[before_stranded] in w.BE | {"not"}):
        return len(phrase)
    is_adjective = w.is_adjective(phrase[before_stranded]) and not w.can_be_noun(phrase[before_stranded])
    if phrase[stranded] == "than" or is_adjective:  # It is part of the predicate: "taller than", "consistent with".
        return max(before_stranded, 1)
    return max(stranded, 1)


def _can_be_main_participle(phrase: Words, index: int) -> bool:
    """A participle right after "is" cannot: it belongs to a relative clause, as in "the sheep that is standing"."""
    if not 1 <= index < len(phrase):
        return False
    if phrase[index] in NOUNS_IN_ING and not w.is_noun(phrase[index - 1]):
        return False
    return w.is_participle(phrase[index]) and phrase[index - 1] not in w.BE | w.ARTICLES | w.PREPOSITIONS


def _is_one_relative_clause(tail: Words) -> bool:
    """Whether `tail` is like "that the man is sitting on", which has its own subject, and so its own verb and gap."""
    copulas = [index for index, word in enumerate(tail) if word in w.BE]
    if not (copulas and tail[0] in w.RELATIVES and opens_noun_phrase(tail[1:])):
        return False
    predicate = tail[copulas[-1] + 1 :]
    if not predicate:
        return True
    return w.is_participle(predicate[0]) and stranded_start(predicate) == 1


def _base_verb_index(phrase: Words) -> int:
    """Where the verb is after "do" or a modal. Many nouns can be verbs too, so a word that usually is one wins."""
    if phrase[-3:] == ["have", "in", "common"] and len(phrase) > 3:
        return len(phrase) - 3
    possible = [index for index in range(1, len(phrase)) if _can_be_verb_at(phrase, index)]
    likely = [index for index in possible if w.is_usually_verb(phrase[index]) or phrase[index - 1] in w.PRONOUNS]
    if likely and w.word_at(phrase, likely[0] + 1) == "that":  # What follows is a clause of its own.
        return likely[0]
    before_stranded = stranded_start(phrase) - 1
    if before_stranded in likely and phrase[0] not in w.PRONOUNS:
        return before_stranded
    if likely:
        return likely[0]
    return possible[-1] if possible else len(phrase)


def _can_be_verb_at(phrase: Words, index: int) -> bool:
    previous = phrase[index - 1]
    is_object = index > 1 and previous in w.DEMONSTRATIVES and phrase[index - 2] in w.PREPOSITIONS  # "on this sign"
    return w.can_be_base_verb(phrase[index]) and previous not in NOT_BEFORE_VERBS and not is_object


def _gap_index(predicate: Words) -> int:
    """Where the gap is: after a stranded preposition if there is one, and else after the verbs."""
    if stranded_start(predicate) < len(predicate):
        return len(predicate)
    for index in range(1, len(predicate) - 1):
        if predicate[index] in w.PREPOSITIONS and predicate[index + 1] in ADJUNCT_PREPOSITIONS:
            return index + 1
    first_verb = 0
    while first_verb < len(predicate) and _modifies_verb(predicate[first_verb]):
        first_verb += 1
    end = first_verb + 1
    while end < len(predicate):
        if predicate[end - 1] in ("be", "being", "been") and w.is_participle(predicate[end]):
            end += 1
        elif predicate[end] == "to" and w.can_be_base_verb(w.word_at(predicate, end + 1)):
            if w.word_at(predicate, end + 2) not in {"", *w.PREPOSITIONS}:  # It has its object: "to cut the cake".
                break
            end += 2
        else:
            break
    return min(end, len(predicate))
