"""The soft score that VQA's official script gives an answer. Its oddities are kept, so that scores are the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
ARTICLES = ("a", "an", "the")
MAX_PERIODS_REMOVED = 32  # The script passes a flag where the count of replacements belongs.

# The words that get one lost apostrophe back: each stem with its endings.
ENDINGS = {
    "ain aren can couldn didn doesn don hadn hasn haven isn mightn mustn needn oughtn shan shouldn": "'t",
    "wasn weren won wouldn": "'t",
    "couldn hadn mightn shouldn wouldn": "'t've",
    "could might must not should they we what where who would you": "'ve",
    "he how it someone something there they where who you": "'d",
    "he it she somebody someone something there they we who y'all you": "'d've",
    "he how somebody someone that there what when where who why": "'s",
    "how it somebody someone something they what who why y'all you": "'ll",
    "there they what why you": "'re",
}
OTHER_CONTRACTIONS = ("ma'am", "o'clock", "'ow's'at", "'twas", "y'all")


def _word_replacements() -> dict[str, str]:
    """The script's spelling of each word that it replaces: contractions that lack an apostrophe, and numbers."""
    contractions = [stem + ending for stems, ending in ENDINGS.items() for stem in stems.split()]
    contractions.extend(OTHER_CONTRACTIONS)
    replacements = {}
    for word in contractions:
        for position, character in enumerate(word):
            if character == "'":
                misspelling = word[:position] + word[position + 1 :]
                replacements[misspelling] = word
    replacements["somebody'd"] = "somebodyd"  # The script has this pair the wrong way round.
    replacements["none"] = "0"
    for number, word in enumerate(NUMBERS):
        replacements[word] = str(number)
    return replacements


WORD_REPLACEMENTS = _word_replacements()


def trim(answer: str) -> str:
    """The answer with spaces for its newlines and tabs, and none at its ends."""
    return answer.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=2**18)
def normalize(answer: str) -> str:
    """The answer in lower case, without punctuation or articles, with numbers as digits and contractions restored."""
    text = _remove_punctuation(trim(answer))
    words = [word for word in text.lower().split() if word not in ARTICLES]
    return " ".join(WORD_REPLACEMENTS.get(word, word) for word in words)


def _remove_punctuation(text: str) -> str:
    """The text without its marks, and without the periods that no digit follows.

    A mark becomes a space, unless it stands beside one somewhere or the text has a comma between digits.
    """
    has_digit_comma = re.search(r"\d,\d", text) is not None
    replacements = {}
    for mark in PUNCTUATION:
        is_deleted = has_digit_comma or f"{mark} " in text or f" {mark}" in text
        replacements[mark] = "" if is_deleted else " "
    text = text.translate(str.maketrans(replacements))
    return re.sub(r"\.(?!\d)", "", text, count=MAX_PERIODS_REMOVED)


def soft_score(answer: str, human_answers: Sequence[str]) -> float:
    """An answer's score from 0 to 1, by how many people gave it. Answers are normalized only if the people disagree."""
    clean = trim if _is_unanimous(human_answers) else normalize
    cleaned_answers = [clean(human_answer) for human_answer in human_answers]
    matches = cleaned_answers.count(clean(answer))
    return _leave_one_out_score(matches, len(human_answers))


def _is_unanimous(human_answers: Sequence[str]) -> bool:
    return len({trim(answer) for answer in human_answers}) == 1


def _leave_one_out_score(matches: int, people: int) -> float:
    """min(matches / 3, 1), averaged over leaving out each person: of ten, 0, 0.3, 0.6, 0.9, and then 1."""
    without_a_match = min((matches - 1) / 3, 1)
    without_another = min(matches / 3, 1)
    return (matches * without_a_match + (people - matches) * without_another) / people


class SoftTargets:
    """The training targets over a list of `answers`: each one's `soft_score` for a question."""

    def __init__(self, answers: Sequence[str]) -> None:
        self._indices_by_trimmed = defaultdict(list)
        self._indices_by_normalized = defaultdict(list)
        for index, answer in enumerate(answers):
            self._indices_by_trimmed[trim(answer)].append(index)
            self._indices_by_normalized[normalize(answer)].append(index)

    def __call__(self, human_answers: Sequence[str]) -> dict[int, float]:
        """The soft score of every listed answer that someone gave, by its index in the list."""
        if _is_unanimous(human_answers):
            counts = Counter(trim(answer) for answer in human_answers)
            indices_by_answer = self._indices_by_trimmed
        else:
            counts = Counter(normalize(answer) for answer in human_answers)
            indices_by_answer = self._indices_by_normalized
        targets = {}
        for answer, count in counts.items():
            for index in indices_by_answer.get(answer, ()):
                targets[index] = _leave_one_out_score(count, len(human_answers))
        return targets
