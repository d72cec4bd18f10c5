"""Question -> declaration: a statement with a blank where the answer goes."""

from collections.abc import Sequence
from typing import Protocol

MASK = "[MASK]"


class Declarer(Protocol):
    """Sees questions and nothing else, so that no declaration can give an answer away."""

    @property
    def key(self) -> str:
        """Changes whenever the output could: cached declarations are filed under it."""

    def __call__(self, questions: Sequence[str]) -> list[str]:
        """One declaration for each question, with exactly one MASK."""
