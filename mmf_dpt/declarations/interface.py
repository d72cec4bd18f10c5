"""What a declarer is: it turns a question into a statement with a blank where the answer goes."""

from collections.abc import Sequence
from typing import Protocol

MASK = "[MASK]"


class Declarer(Protocol):
    """Sees questions and nothing else, so that no declaration can give an answer away."""

    fallbacks: int  # How many questions it has had to leave to the rules.

    @property
    def key(self) -> str:
        """Changes whenever the output could: cached declarations are filed under it."""

    def __call__(self, questions: Sequence[str]) -> list[str]:
        """One declaration for each question, with exactly one MASK."""


def describe_fallbacks(count: int, questions: int) -> str:
    return f"For {count:,} of {questions:,} questions T5 did not write exactly one mask, so the rules declared them."
