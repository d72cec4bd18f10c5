"""The bare question within what a person typed: without other sentences, asides, politeness and hedges."""

import re

from mmf_dpt.declarations import words as w
from mmf_dpt.declarations.words import Words

QUESTION_OPENERS = w.AUXILIARIES | w.WH_WORDS
HEDGES = [hedge.split() for hedge in ("do you think", "do you suppose", "would you say", "maybe", "perhaps")]
ROUGHLY = w.word_set("approximately roughly exactly")

# A full stop ends no sentence after an initial or a short abbreviation.
SENTENCE_END = re.compile(r"(?<=[?!])\s+|(?<=\w{3}\.)(?<!\bmrs\.)(?<!\betc\.)\s+|(?<=\b(?:it|me|up|on|in|is|hi)\.)\s+")
ASIDE = re.compile(r"\([^()]*\)")
POLITE_WORDS = re.compile(r"^((hi|hello|hey|ok|okay|so|sorry|excuse me)\b[\s,]*)+|\b(please|thank you|thanks)\b,?")
REQUEST = re.compile(
    r"(?:(?:can|could|would|will) you (?:\w+ly )?)?(?P<to_me>(?:tell|show) (?:me|us)|let me know) "
    r"|(?:can|could|would|will) you (?:\w+ly )?(?:tell|say|see|read|identify|describe|explain|guess|make out) "
    r"|do you know |i (?:want|need|would like) to know |i'd like to know |i wonder "
)


def bare_question(text: str) -> Words:
    """The words of the first question in `text`, in the order of a direct question."""
    sentences = [_polished(sentence) for sentence in SENTENCE_END.split(text.lower())]
    questions = (words for words, is_marked in sentences if is_marked or w.word_at(words, 0) in QUESTION_OPENERS)
    return _main_clause(next(filter(None, questions), sentences[0][0]))


def _polished(sentence: str) -> tuple[Words, bool]:
    """A sentence's words, and whether it has a question mark."""
    words = w.split_words(POLITE_WORDS.sub(" ", ASIDE.sub(" ", sentence).strip()))
    while words[-1:] == [","]:
        words.pop()
    return _without_request(words), "?" in sentence


def _without_request(words: Words) -> Words:
    """From a request: "can you tell me what this is" -> "what is this"; "tell me the time" -> "what is the time"."""
    request = REQUEST.match(" ".join(words))
    if request is None:
        return words
    asked = words[len(request[0].split()) :]
    if asked[0] == ",":
        return asked[1:]
    if asked[0] in ("if", "whether"):
        direct = _as_question(asked[1:])
        return direct if w.word_at(direct, 0) in w.AUXILIARIES else words
    if asked[0] in w.WH_WORDS:
        return _as_direct_question(asked)
    return ["what", "is", *asked] if request["to_me"] and asked[0] in w.DETERMINERS else words


def _as_direct_question(embedded: Words) -> Words:
    """As in "what color my shirt is" -> "what color is my shirt"; "what this says" -> "this says what"."""
    starts = (
        index
        for index in range(1, len(embedded))
        if embedded[index] in w.DETERMINERS | w.PRONOUNS and embedded[index - 1] not in w.PREPOSITIONS
    )
    subject = next(starts, len(embedded))
    phrase, clause = embedded[:subject], embedded[subject:]
    if not clause or w.has_any(phrase, w.AUXILIARIES) or w.is_usually_verb(phrase[-1]):
        return embedded
    verb = w.find_first(clause, w.BE | w.MODALS)
    if verb == len(clause):
        return clause + phrase
    return [*phrase, clause[verb], *clause[:verb], *clause[verb + 1 :]]


def _main_clause(words: Words) -> Words:
    """Drop what only frames the question: "in this photo, ...", "... do you think ...", "..., a cup or a bowl"."""
    if w.word_at(words, 0) in ROUGHLY:
        words = words[1:]
    if "," in words and words[0] not in QUESTION_OPENERS:
        after_comma = words[words.index(",") + 1 :]
        if w.word_at(after_comma, 0) in QUESTION_OPENERS:
            words = after_comma
    if "," in words and words[0] not in w.AUXILIARIES:
        comma = words.index(",")
        if "or" in words[comma:]:
            words = words[:comma]
    words = _first_question(words)
    for hedge in HEDGES:
        words = _without_hedge(words, hedge)
    return words


def _first_question(words: Words) -> Words:
    """Of two that are joined: "what is this, and how old is it"."""
    for index in range(2, len(words) - 2):
        follows = words[index + 1]
        opens_question = follows in w.WH_WORDS - {"who", "which", "where"} or follows == "if"
        is_inverted = follows in w.AUXILIARIES and words[index + 2] in w.PRONOUNS
        if words[index] == "and" and (opens_question or is_inverted):
            return words[: index - 1] if words[index - 1] == "," else words[:index]
    return words


def _without_hedge(words: Words, hedge: Words) -> Words:
    """`words` without the first `hedge` in them, unless that would leave no question."""
    starts = [index for index in range(len(words)) if words[index : index + len(hedge)] == hedge]
    if not starts or words == hedge:
        return words
    before = words[: starts[0]]
    after = words[starts[0] + len(hedge) :]
    if len(hedge) > 1:
        after = _as_question(after)
        if not before and w.word_at(after, 0) not in w.AUXILIARIES:
            return words
    return before + after


def _as_question(statement: Words) -> Words:
    """Move the verb to the front. After "do you think" it stands where a statement has it."""
    for index, word in enumerate(statement):
        is_in_relative_clause = index > 1 and statement[index - 1] in w.RELATIVES
        if word in w.BE and not is_in_relative_clause:
            return [word, *statement[:index], *statement[index + 1 :]]
    return statement
