"""A question's referring expressions: its noun phrases and wh-phrases, nested ones too."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from string import punctuation

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.words import Words

WH_PRONOUNS = w.word_set("what which who whom whose")
CONJUNCTIONS = w.word_set("and or but either not")
# A word after one of these starts a noun phrase, even if it is more often a verb: "of clothing", "or plates".
BEFORE_NOUNS = w.PREPOSITIONS | w.word_set("or and there")

FEWEST_IMAGES_OF_A_WORD = 5


@dataclass(frozen=True, order=True)
class Phrase:
    """The words `start` to `end`, not included, of `question.split()`."""

    start: int
    end: int


def plain_words(question: str) -> Words:
    """The words of `question.split()`, in lower case and without the punctuation around them."""
    words = question.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split()
    return [word.strip(punctuation) for word in words]


def is_content_word(word: str) -> bool:
    """Whether a word of a phrase can be seen in an image, unlike "the" and "with"."""
    if word in WH_PRONOUNS:
        return True
    return bool(word) and word not in CONJUNCTIONS and not w.is_function_word(word)


def find_phrases(question: str) -> list[Phrase]:
    """A question's phrases, in order.

    Of "Who is near the man with a hat?" they are: who; the man; the man with a hat; a hat.
    """
    words = [w.word_at(w.split_words(word), 0) for word in plain_words(question)]  # "isn't" counts as "is".
    simple_phrases = list(_simple_phrases(words))
    phrases = set(simple_phrases)
    following = None  # The phrase to the right, with all that modifies it.
    for phrase in reversed(simple_phrases):
        if following and _modifies(words[phrase.end : following.start]):
            phrase = Phrase(phrase.start, following.end)
            phrases.add(phrase)
        following = phrase
    return sorted(phrases)


def commonest_words(questions: Iterable[str], most: int, images: Iterable[Hashable] | None = None) -> list[str]:
    """The `most` commonest words that name something in a phrase of these questions, commonest first.

    With each question's image, a word must be asked of several. The list is stored, and a rare word may be a name.
    """
    counts: Counter[str] = Counter()
    asked_of: dict[str, set[Hashable]] = defaultdict(set)
    for question, image in zip(questions, repeat(None) if images is None else images, strict=False):
        words = plain_words(question)
        indices = {index for phrase in find_phrases(question) for index in range(phrase.start, phrase.end)}
        for word in filter(is_content_word, (words[index] for index in indices)):
            counts[word] += 1
            asked_of[word].add(image)
    common = [word for word in counts if images is None or len(asked_of[word]) >= FEWEST_IMAGES_OF_A_WORD]
    if len(common) == 1:  # It would be the words' mean, and so have no direction from there.
        return []
    return sorted(common, key=lambda word: (-counts[word], word))[:most]


def _simple_phrases(words: Words) -> Iterator[Phrase]:
    """The phrases with no phrase inside, from left to right."""
    start = 0
    previous_end = None
    while start < len(words):
        if preposition := w.leading_long_preposition(words[start:]):
            start += len(preposition)
            continue
        word = words[start]
        is_relative = word in ("that", "which", "who", "whom") and start == previous_end
        length = 0 if is_relative else _phrase_length(words, start)
        if length:
            previous_end = start + length
            yield Phrase(start, previous_end)
        start += length or 1


def _phrase_length(words: Words, start: int) -> int:
    """The length of the simple phrase at `words[start]`; 0 if none starts there."""
    word = words[start]
    if word in ("who", "whom"):
        return 1
    if words[start : start + 2] == ["how", "many"]:
        opener_length = 2
    elif word in WH_PRONOUNS or word in w.DETERMINERS:
        opener_length = 1
    else:
        opener_length = 0
    expects_noun = opener_length > 0 or (start > 0 and words[start - 1] in BEFORE_NOUNS)
    noun_length = _noun_length(words[start + opener_length :], expects_noun)
    if noun_length or word in WH_PRONOUNS:
        return opener_length + noun_length
    return 0


def _noun_length(words: Words, expects_noun: bool) -> int:
    """How many of `words` are a noun with what stands before it."""
    length = 0
    for index, word in enumerate(words):
        has_noun = length > 0
        is_content = is_content_word(word) or (word == "can" and has_noun)  # "the trash can"
        if not is_content or word in w.WH_WORDS or word == "next":
            break
        following = w.word_at(words, index + 1)
        takes_object = w.can_be_finite_verb(word) and following in w.DETERMINERS - {"that"}
        is_verb = w.is_participle(word) or w.is_usually_verb(word) or takes_object
        if is_verb and (has_noun or not expects_noun):
            break
        if not (is_verb or w.is_adjective(word) or w.is_adverb(word)):
            length = index + 1
        elif has_noun and not words[length - 1].endswith("'s"):
            break
        elif expects_noun and w.can_be_noun(word) and not is_content_word(following) and following not in w.ARTICLES:
            return index + 1  # "the building", "an orange": nothing else can be the noun.
    return length


def _modifies(link: Words) -> bool:
    """Whether the words between two phrases attach the second to the first: "with", "that is near", "holding"."""
    first = w.word_at(link, 0)
    return first in w.PREPOSITIONS | w.RELATIVES | {"next", "close"} or w.is_participle(first)
