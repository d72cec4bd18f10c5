"""What a declarer is: it turns a question into a statement with a blank where the answer goes."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from mmf_dpt.files.cache import digest

MASK = "[MASK]"


class Declarer(ABC):
    """Turns questions into declarations. It sees nothing else, so that no declaration can give an answer away."""

    fallbacks = 0  # How many questions it has had to leave to the rules.

    @property
    def key(self) -> str:
        """The name under which its declarations are cached. It must change whenever they could.

        By default it covers the source file of the class, and the attributes of the instance.
        """
        source = Path(inspect.getfile(type(self))).read_text(encoding="utf-8")
        return digest([type(self).__qualname__, source, repr(vars(self))])

    @abstractmethod
    def __call__(self, questions: Sequence[str]) -> list[str]:
        """One declaration for each question, with exactly one MASK."""


def describe_fallbacks(count: int, questions: int) -> str:
    """The notice for questions that T5 left to the rules."""
    return f"For {count:,} of {questions:,} questions T5 did not write exactly one mask, so the rules declared them."
