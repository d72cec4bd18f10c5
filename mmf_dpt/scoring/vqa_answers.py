"""The credit that VQA's official script gives an answer. Its oddities are kept, so that scores are the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
ARTICLES = ("a", "an", "the")
MOST_PERIODS = 32  # The script passes a flag where the count of replacements belongs.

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
CONTRACTED = [
    *(stem + ending for stems, ending in ENDINGS.items() for stem in stems.split()),
    *("ma'am", "o'clock", "'ow's'at", "'twas", "y'all"),
]
SPELLINGS = {
    **{word[:at] + word[at + 1 :]: word for word in CONTRACTED for at, letter in enumerate(word) if letter == "'"},
    "somebody'd": "somebodyd",
    "none": "0",
    **{word: str(number) for number, word in enumerate(NUMBERS)},
}


def trim(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=2**18)
def normalize(answer: str) -> str:
    text = trim(answer)
    has_digit_comma = re.search(r"\d,\d", text)
    marks = {mark: "" if has_digit_comma or f"{mark} " in text or f" {mark}" in text else " " for mark in PUNCTUATION}
    text = re.sub(r"\.(?!\d)", "", text.translate(str.maketrans(marks)), count=MOST_PERIODS)
    return " ".join(SPELLINGS.get(word, word) for word in text.lower().split() if word not in ARTICLES)


def soft_score(answer: str, people: Sequence[str]) -> float:
    """Answers are normalized only if the people disagree."""
    tidy = trim if _agree(people) else normalize
    return _leave_one_out_score(list(map(tidy, people)).count(tidy(answer)), len(people))


def _agree(people: Sequence[str]) -> bool:
    return len(set(map(trim, people))) == 1


def _leave_one_out_score(matches: int, people: int) -> float:
    """min(matches / 3, 1), averaged over leaving out each person: of ten, 0, 0.3, 0.6, 0.9, and then 1."""
    return (matches * min((matches - 1) / 3, 1) + (people - matches) * min(matches / 3, 1)) / people


class SoftTargets:
    """The credit of every listed answer that earns any, by its index in the list."""

    def __init__(self, answers: Sequence[str]) -> None:
        self._trimmed, self._normalized = defaultdict(list), defaultdict(list)
        for index, answer in enumerate(answers):
            self._trimmed[trim(answer)].append(index)
            self._normalized[normalize(answer)].append(index)

    def __call__(self, people: Sequence[str]) -> dict[int, float]:
        tidy, listed = (trim, self._trimmed) if _agree(people) else (normalize, self._normalized)
        counts = Counter(map(tidy, people))
        return {
            index: _leave_one_out_score(count, len(people))
            for text, count in counts.items()
            for index in listed.get(text, ())
        }
