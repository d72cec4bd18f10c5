"""A question's referring expressions: its noun phrases and wh-phrases, nested ones too."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from string import punctuation

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.words import Words

ASKING = w.word_set("what which who whom whose")
CONJUNCTIONS = w.word_set("and or but either not")
# A word after one of these starts a noun phrase, even if it is more often a verb: "of clothing", "or plates".
BEFORE_NOUNS = w.PREPOSITIONS | w.word_set("or and there")


@dataclass(frozen=True, order=True)
class Phrase:
    """The words `start` to `end`, not included, of `question.split()`."""

    start: int
    end: int


def plain_words(question: str) -> Words:
    """One for each of `question.split()`, in lower case and without the punctuation around it."""
    words = question.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split()
    return [word.strip(punctuation) for word in words]


def names_something(word: str) -> bool:
    """Whether a word of a phrase can be seen in an image, unlike "the" and "with"."""
    return word in ASKING or not (not word or word in CONJUNCTIONS or w.is_function_word(word))


def find_phrases(question: str) -> list[Phrase]:
    """Of "Who is near the man with a hat?" they are: who; the man; the man with a hat; a hat."""
    words = [next(iter(w.split_words(word)), "") for word in plain_words(question)]  # "isn't" counts as "is".
    simple = list(_simple_phrases(words))
    found, reach = set(simple), 0
    for phrase, following in reversed(list(zip(simple, [*simple[1:], None], strict=False))):
        reach = reach if following and _modifies(words[phrase.end : following.start]) else phrase.end
        found.add(Phrase(phrase.start, reach))
    return sorted(found)


def commonest_words(questions: Iterable[str], most: int) -> list[str]:
    """Of those that name something in a phrase."""
    counts: Counter[str] = Counter()
    for question in questions:
        words = plain_words(question)
        places = {place for phrase in find_phrases(question) for place in range(phrase.start, phrase.end)}
        counts.update(filter(names_something, (words[place] for place in places)))
    return sorted(counts, key=lambda word: (-counts[word], word))[:most]


def _simple_phrases(words: Words) -> Iterator[Phrase]:
    """Those with no phrase inside, from left to right."""
    start, last_end = 0, None
    while start < len(words):
        rest, word = words[start:], words[start]
        if preposition := next((long for long in w.LONG_PREPOSITIONS if rest[: len(long)] == long), None):
            start += len(preposition)
            continue
        is_relative = word in ("that", "which", "who", "whom") and start == last_end
        asks = word in ASKING and not is_relative
        opener = 2 if rest[:2] == ["how", "many"] else int(asks or word in w.DETERMINERS)
        expects_noun = bool(opener) or (start > 0 and words[start - 1] in BEFORE_NOUNS)
        length = 0 if is_relative or word in ("who", "whom") else _noun_length(rest[opener:], expects_noun)
        if length or asks:
            last_end = start + opener + length
            yield Phrase(start, last_end)
        start += opener + length if length or asks else 1


def _noun_length(words: Words, expects_noun: bool) -> int:
    """How many of `words` are a noun with what stands before it."""
    length = 0
    for at, word in enumerate(words):
        if not (names_something(word) or (word == "can" and length)) or word in w.WH_WORDS or word == "next":
            break
        follows = words[at + 1] if at + 1 < len(words) else ""
        takes_object = w.can_be_finite_verb(word) and follows in w.DETERMINERS - {"that"}
        is_verb = w.is_participle(word) or w.is_usually_verb(word) or takes_object
        if is_verb and (length or not expects_noun):
            break
        if not (is_verb or w.is_adjective(word) or w.is_adverb(word)):
            length = at + 1
        elif length and not words[length - 1].endswith("'s"):
            break
        elif expects_noun and w.can_be_noun(word) and not names_something(follows) and follows not in w.ARTICLES:
            return at + 1  # "the building", "an orange": nothing else can be the noun.
    return length


def _modifies(link: Words) -> bool:
    """Whether the words between two phrases attach the second to the first: "with", "that is near", "holding"."""
    first = link[0] if link else ""
    return first in w.PREPOSITIONS | w.RELATIVES | {"next", "close"} or w.is_participle(first)
