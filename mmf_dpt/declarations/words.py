"""English words and their classes: closed classes by list, open ones from textblob's and lemminflect's lexicons."""

import re
import unicodedata
from collections.abc import Container, Mapping
from functools import cache, lru_cache

from lemminflect import getAllLemmas, getInflection

Words = list[str]


def word_set(text: str) -> frozenset[str]:
    """The set of the words in `text`."""
    return frozenset(text.split())


BE = word_set("is are was were am")
DO = word_set("do does did")
HAVE = word_set("has have had")
MODALS = word_set("can could will would shall should may might must")
AUXILIARIES = BE | DO | HAVE | MODALS
WH_WORDS = word_set("what which who whom whose where when why how")
RELATIVES = word_set("that which who whose where")
ARTICLES = word_set("the a an")
DEMONSTRATIVES = word_set("this that these those")
PRONOUNS = word_set("i you he she it we they there someone somebody everyone everybody anyone")
DETERMINERS = ARTICLES | DEMONSTRATIVES | word_set("my your his her its our their each every all both some any")
PREPOSITIONS = word_set(
    "about above across after against along alongside among around at atop before behind below beneath beside "
    "between beyond by down during for from in inside into like near of off on onto out outside over past than "
    "through to toward towards under underneath up upon with within without"
)
LONG_PREPOSITIONS = [
    phrase.split()
    for phrase in (
        *("to the left of", "to the right of", "to the side of", "to the edge of"),
        *("on the left of", "on the right of", "on the side of", "on the edge of"),
        *("in front of", "on top of", "in the middle of", "next to", "close to", "left of", "right of"),
    )
]

_TOKEN = re.compile(r"\w+(?:[-'/.:]\w+)*(?:(?<=s)'(?=\s))?|[,&%$]")
_CONTRACTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\bwhat's(?= \w+ (?:is|are)\b)", "what"),  # A slip: "what's color is it".
        (r"\b(is|was|does)/(?:are|were|do)\b", r"\1"),
        (r"\bthe the\b", "the"),
        (r"\bwho many\b", "how many"),
        (r"\b(what|who|where|when|why|how|that|it|there|he|she)'s\b", r"\1 is"),
        (r"\b(what|where)s\b", r"\1 is"),
        (r"'re\b", " are"),
        (r"\bcan(?:'t|not)\b", "can not"),
        (r"\bwon't\b", "will not"),
        (r"n't\b", " not"),
    )
]


def split_words(text: str) -> Words:
    """Lower-case words and commas, with contractions spelled out. No bracket survives, so no mask does."""
    text = unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    for pattern, replacement in _CONTRACTIONS:
        text = pattern.sub(replacement, text)
    return _TOKEN.findall(text)


def word_at(words: Words, index: int) -> str:
    """`words[index]`, or "" past the end."""
    return words[index] if index < len(words) else ""


def find_first(words: Words, wanted: Container[str], start: int = 0) -> int:
    """The index of the first `wanted` word from `start` on, or `len(words)` if there is none."""
    for index in range(start, len(words)):
        if words[index] in wanted:
            return index
    return len(words)


def has_any(words: Words, wanted: Container[str]) -> bool:
    """Whether one of `words` is `wanted`."""
    return any(word in wanted for word in words)


def leading_long_preposition(words: Words) -> Words:
    """The preposition of several words, such as "in front of", that opens `words`; empty if none does."""
    for preposition in LONG_PREPOSITIONS:
        if words[: len(preposition)] == preposition:
            return preposition
    return []


def trailing_long_preposition(words: Words) -> Words:
    """The preposition of several words that ends `words`; empty if none does."""
    for preposition in LONG_PREPOSITIONS:
        if words[-len(preposition) :] == preposition:
            return preposition
    return []


@cache
def _lexicon() -> Mapping[str, str]:
    """Each word's commonest tag. Its import takes seconds, which a model without declarations need not spend."""
    from textblob.en import lexicon

    return lexicon


@lru_cache(maxsize=65_536)
def _tag(word: str) -> str:
    """The word's commonest Penn Treebank tag."""
    if tag := _lexicon().get(word):
        return tag
    if word.endswith(("able", "ible", "ous", "ic", "ive")):
        return "JJ"
    return "NNS" if word.endswith("s") else "NN"


@lru_cache(maxsize=65_536)
def _lemmas(word: str, part_of_speech: str) -> tuple[str, ...]:
    return getAllLemmas(word).get(part_of_speech, ())


def is_function_word(word: str) -> bool:
    """Whether it is a preposition, determiner, auxiliary, pronoun or relative."""
    return word in PREPOSITIONS or word in DETERMINERS or word in AUXILIARIES or word in PRONOUNS or word in RELATIVES


def is_adjective(word: str) -> bool:
    """Whether it is most often an adjective."""
    return _tag(word).startswith("JJ")


def is_adverb(word: str) -> bool:
    """Whether it is most often an adverb, and never a preposition or a noun."""
    return _tag(word) == "RB" and word not in PREPOSITIONS and not _lemmas(word, "NOUN")


def is_noun(word: str) -> bool:
    """Whether it is most often a noun. An unknown word counts as one."""
    return _tag(word).startswith("NN")


def can_be_noun(word: str) -> bool:
    """Whether it is ever a noun."""
    return is_noun(word) or bool(_lemmas(word, "NOUN"))


def singular(word: str) -> str:
    """A noun's singular. Any other word stays as it is."""
    lemmas = _lemmas(word, "NOUN")
    return lemmas[0] if lemmas else word


def is_number(word: str) -> bool:
    """Whether it is a number, in digits or spelled out."""
    return word.isdigit() or _tag(word) == "CD"


def is_plural(word: str) -> bool:
    """Whether it is a plural noun, even one that is more often a verb, as "stands" is."""
    return _tag(word) == "NNS" or (_tag(word) == "VBZ" and bool(_lemmas(word, "NOUN")))


def can_be_base_verb(word: str) -> bool:
    """Whether it can be an infinitive, as "wear" can."""
    return word in ("have", "do", "be") or (word in _lemmas(word, "VERB") and not is_function_word(word))


def is_usually_verb(word: str) -> bool:
    """Whether it is most often a verb, in any form."""
    return _tag(word).startswith("VB")


def _is_inflected_verb(word: str) -> bool:
    lemmas = _lemmas(word, "VERB")
    return bool(lemmas) and word not in lemmas


def can_be_finite_verb(word: str) -> bool:
    """Whether it can be a conjugated verb, as "wears" and "ate" can."""
    return _is_inflected_verb(word) and not word.endswith("ing")


def is_gerund(word: str) -> bool:
    """Whether it is a verb's -ing form, as "wearing" is and "thing" is not."""
    return word.endswith("ing") and _is_inflected_verb(word)


def is_participle(word: str) -> bool:
    """Whether it is a present or past participle, as "wearing" and "made" are."""
    is_past = _tag(word) in ("VBN", "VBD") or (word.endswith("ed") and can_be_finite_verb(word))
    return is_gerund(word) or (is_past and word not in AUXILIARIES)


def conjugate(verb: str, auxiliary: str) -> str:
    """The verb, with the "do", "does" or "did" that supports it folded in: "does wear" -> "wears"."""
    if auxiliary == "do":
        return verb
    tag = "VBZ" if auxiliary == "does" else "VBD"
    return getInflection(verb, tag)[0]
