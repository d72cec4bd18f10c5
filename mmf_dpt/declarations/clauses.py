"""Undoing a question's inversion: where its subject ends, and where the questioned phrase came from."""

from dataclasses import dataclass, field

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.words import Words

# Nouns that say little without their "of" phrase: "piece of furniture".
PARTITIVES = w.word_set("kind kinds type types sort piece pieces item items pair group bunch slice")


@dataclass(frozen=True)
class Clause:
    """A statement with a gap: `subject verb ___ rest`."""

    subject: Words
    verb: Words
    rest: Words = field(default_factory=list)

    def around(self, filler: Words) -> Words:
        return [*shorten(self.subject), *self.verb, *filler, *self.rest]

    def then(self, filler: Words) -> Words:
        return [*shorten(self.subject), *self.verb, *self.rest, *filler]


def head_end(phrase: Words) -> int:
    """Where the noun phrase that opens `phrase` ends, not counting what modifies it from behind."""
    if not phrase or phrase[0] in w.PRONOUNS:
        return len(phrase[:1])
    has_noun = False
    for at, word in enumerate(phrase):
        if at == 0 and word in w.DETERMINERS:
            continue
        joins = word == "and" and has_noun and phrase[at + 1 :]
        if joins or (word == "of" and at and (phrase[at - 1] in PARTITIVES or not has_noun)):
            return at + 1 + head_end(phrase[at + 1 :])
        ends_phrase = w.is_function_word(word) and not (word == "can" and at)
        if ends_phrase or word in ("not", "so") or any(phrase[at : at + len(p)] == p for p in w.LONG_PREPOSITIONS):
            return at
        if has_noun and w.is_participle(word) and not (phrase[at + 1 :] and w.is_noun(phrase[at + 1])):
            return at
        has_noun = not word.endswith(("'s", "'")) and (has_noun or not (w.is_adjective(word) or w.is_participle(word)))
    return len(phrase)


def shorten(phrase: Words) -> Words:
    """ "the white shirt near the door" -> "the shirt". The prompt keeps the question, and so the detail."""
    head = phrase[: head_end(phrase)] or phrase
    start = 1 if head[:1] and head[0] in w.DETERMINERS else 0
    noun = start
    for at in range(start, len(head) - 1):
        if w.is_function_word(head[at + 1]) or head[at] == "and" or head[at].endswith(("'s", "'")):
            break
        if w.is_adjective(head[at]):
            noun = at + 1
    if head[noun : noun + 1] == ["and"] or head[:1] in (["a"], ["an"]):
        return head
    return head[:start] + head[noun:]


def opens_noun_phrase(phrase: Words) -> bool:
    """Tells "[what is] the man holding" from "[what is] holding the cup" and "[what is] red"."""
    if not phrase or any(phrase[: len(p)] == p for p in w.LONG_PREPOSITIONS):
        return False
    if phrase[0] in w.DETERMINERS or phrase[0] in w.PRONOUNS:
        return True
    return w.is_noun(phrase[0]) and not w.is_participle(phrase[0]) and len(phrase) > 1


def stranded_from(phrase: Words) -> int:
    """Where the prepositions start that end `phrase` without an object."""
    end = len(phrase)
    while end:
        long = next((len(p) for p in w.LONG_PREPOSITIONS if phrase[max(end - len(p), 0) : end] == p), 0)
        if not long and phrase[end - 1] not in w.PREPOSITIONS:
            break
        end -= long or 1
    return end


def uninvert(auxiliary: str, phrase: Words) -> Clause:
    """Turn `auxiliary subject predicate` into a statement with a gap."""
    negation = ["not"] if phrase[:1] == ["not"] else []
    phrase = phrase[len(negation) :]
    at = _predicate_start(phrase) if auxiliary in w.BE or auxiliary in w.HAVE else _base_verb(phrase)
    while at > 1 and at < len(phrase) and (phrase[at - 1] == "not" or w.is_adverb(phrase[at - 1])):
        at -= 1
    subject, predicate = phrase[:at], negation + phrase[at:]
    gap = 0 if subject == ["there"] else _gap(predicate)
    if auxiliary in w.DO and predicate and w.can_be_base_verb(predicate[0]):
        verb = [w.conjugate(predicate[0], auxiliary), *predicate[1:gap]]
    else:
        verb = [auxiliary, *predicate[:gap]]
    return Clause(subject, verb, predicate[gap:])


def _predicate_start(phrase: Words) -> int:
    """After a form of "be" or "have": the main participle, else a stranded preposition, else the end."""
    head, stranded = max(head_end(phrase), 1), stranded_from(phrase)
    if phrase[:1] == ["there"]:
        return 1
    if "been" in phrase[1:] and not w.RELATIVES & {*phrase[1:]}:
        return phrase.index("been", 1)
    if _is_one_relative_clause(phrase[head:]):
        return len(phrase)
    # A verb right after "is" belongs to a relative clause: "the sheep that is standing".
    verbs = [
        at
        for at in range(1, len(phrase))
        if w.is_participle(phrase[at])
        and phrase[at - 1] not in w.BE | w.ARTICLES | w.PREPOSITIONS
        and (at >= head or at == stranded - 1)
    ]
    if head in verbs and (
        stranded - 1 not in verbs or phrase[head] == "being" or phrase[head + 1 : head + 2] == ["to"]
    ):
        return head
    if stranded - 1 in verbs:
        return stranded - 1
    if stranded == len(phrase) or (stranded and phrase[stranded - 1] in w.BE | {"not"}):
        return len(phrase)
    return max(stranded - (phrase[stranded : stranded + 1] == ["than"]), 1)


def _is_one_relative_clause(tail: Words) -> bool:
    """ "that the man is sitting on" has a subject of its own, so its verb and its gap are its own too."""
    copulas = [at for at, word in enumerate(tail) if word in w.BE]
    if not (tail[1:] and tail[0] in w.RELATIVES and opens_noun_phrase(tail[1:]) and copulas):
        return False
    rest = tail[copulas[-1] + 1 :]
    return stranded_from(rest) == len(rest[:1]) and all(map(w.is_participle, rest[:1]))


def _base_verb(phrase: Words) -> int:
    """After "do" or a modal. Many nouns can be verbs too, so a word that usually is one comes first."""
    skip = w.DETERMINERS - w.DEMONSTRATIVES - {"all", "both"} | w.PREPOSITIONS
    places = [at for at in range(1, len(phrase)) if w.can_be_base_verb(phrase[at]) and phrase[at - 1] not in skip]
    places = [
        at for at in places if not (at > 1 and phrase[at - 1] in w.DEMONSTRATIVES and phrase[at - 2] in w.PREPOSITIONS)
    ]
    likely = [at for at in places if w.is_usually_verb(phrase[at]) or phrase[at - 1] in w.PRONOUNS]
    if stranded_from(phrase) - 1 in likely and phrase[0] not in w.PRONOUNS:
        return stranded_from(phrase) - 1
    return likely[0] if likely else places[-1] if places else len(phrase)


def _gap(predicate: Words) -> int:
    """After a stranded preposition if there is one, and else after the verbs."""
    if stranded_from(predicate) < len(predicate):
        return len(predicate)
    for at, word in enumerate(predicate[:-1]):
        if at and word in w.PREPOSITIONS and predicate[at + 1] in w.word_set("in on at with for"):
            return at + 1
    end = 0
    while end < len(predicate) and (predicate[end] == "not" or w.is_adverb(predicate[end])):
        end += 1
    end += 1
    while end < len(predicate):
        if predicate[end - 1] in ("be", "being", "been") and w.is_participle(predicate[end]):
            end += 1
        elif predicate[end] == "to" and predicate[end + 1 :] and w.can_be_base_verb(predicate[end + 1]):
            end += 2
        else:
            break
    return min(end, len(predicate))
