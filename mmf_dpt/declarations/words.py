"""English words and their classes: closed classes by list, open ones from textblob's and lemminflect's lexicons."""

import re
import unicodedata
from functools import lru_cache

from lemminflect import getAllLemmas, getInflection
from textblob.en import lexicon

Words = list[str]


def word_set(text: str) -> frozenset[str]:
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
        *(f"{lead} {side} of" for lead in ("to the", "on the") for side in ("left", "right", "side", "edge")),
        *("in front of", "on top of", "in the middle of", "next to", "close to", "left of", "right of"),
    )
]

_TOKEN = re.compile(r"\w+(?:[-'/.:]\w+)*(?:(?<=s)'(?=\s))?|[,&%$]")
_CONTRACTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\bwhat's(?= \w+ (?:is|are)\b)", "what"),  # A slip: "what's color is it".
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


@lru_cache(maxsize=65_536)
def _tag(word: str) -> str:
    """The word's commonest Penn Treebank tag."""
    return lexicon.get(word) or ("NNS" if word.endswith("s") else "NN")


@lru_cache(maxsize=65_536)
def _lemmas(word: str, kind: str) -> tuple[str, ...]:
    return getAllLemmas(word).get(kind, ())


def is_function_word(word: str) -> bool:
    return word in PREPOSITIONS or word in DETERMINERS or word in AUXILIARIES or word in PRONOUNS or word in RELATIVES


def is_adjective(word: str) -> bool:
    return _tag(word).startswith("JJ")


def is_adverb(word: str) -> bool:
    return _tag(word) == "RB" and word not in PREPOSITIONS and not _lemmas(word, "NOUN")


def is_noun(word: str) -> bool:
    return _tag(word).startswith("NN")


def can_be_noun(word: str) -> bool:
    return is_noun(word) or bool(_lemmas(word, "NOUN"))


def singular(word: str) -> str:
    return (*_lemmas(word, "NOUN"), word)[0]


def is_number(word: str) -> bool:
    return word.isdigit() or _tag(word) == "CD"


def is_plural(word: str) -> bool:
    return _tag(word) == "NNS" or (_tag(word) == "VBZ" and bool(_lemmas(word, "NOUN")))


def can_be_base_verb(word: str) -> bool:
    return word in ("have", "do", "be") or (word in _lemmas(word, "VERB") and not is_function_word(word))


def is_usually_verb(word: str) -> bool:
    return _tag(word).startswith("VB")


def can_be_finite_verb(word: str) -> bool:
    """As in "wears" and "ate"."""
    return bool(_lemmas(word, "VERB")) and word not in _lemmas(word, "VERB") and not word.endswith("ing")


def is_gerund(word: str) -> bool:
    return word.endswith("ing") and word not in (lemmas := _lemmas(word, "VERB")) and bool(lemmas)


def is_participle(word: str) -> bool:
    """As in "wearing" and "made"."""
    past = _tag(word) in ("VBN", "VBD") or (word.endswith("ed") and can_be_finite_verb(word))
    return is_gerund(word) or (past and word not in AUXILIARIES)


def conjugate(verb: str, auxiliary: str) -> str:
    """Fold "do", "does" or "did" into the verb that it supports."""
    return verb if auxiliary == "do" else getInflection(verb, "VBZ" if auxiliary == "does" else "VBD")[0]
