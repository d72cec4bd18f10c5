"""How much of a score is on what the model trained on, and the score on the rest. Accuracies are in percent."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

KEY = "seen_in_training"  # In metrics.json.

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Seen:
    """Of the scored questions: how many are on photos that the model trained on, and how many it trained on themselves.

    An accuracy on the others is None if there are none. Without a whole record, more may have been seen.
    """

    questions_on_trained_photos: int
    accuracy_on_other_photos: float | None
    trained_questions: int
    accuracy_on_other_questions: float | None
    has_whole_record: bool

    @classmethod
    def of(cls, on_photos: Mask, repeated: Mask, accuracy: Callable[[Mask], float], is_whole: bool) -> "Seen | None":
        """None if the score is known to be on new photos alone. `accuracy` is that of the questions in a mask."""
        if is_whole and not on_photos.any():
            return None
        other_photos, other_questions = (None if mask.all() else accuracy(~mask) for mask in (on_photos, repeated))
        return cls(int(on_photos.sum()), other_photos, int(repeated.sum()), other_questions, is_whole)

    @classmethod
    def in_metrics(cls, metrics: Mapping[str, Any]) -> "Seen | None":
        return cls(**metrics[KEY]) if KEY in metrics else None

    def as_json(self) -> dict[str, Any]:
        return {KEY: asdict(self)}

    def __str__(self) -> str:
        sentences = []
        if self.questions_on_trained_photos:
            sentences.append(
                f"{self.questions_on_trained_photos:,} of its questions are on photos that the model trained on."
            )
            sentences.append(_rest(self.accuracy_on_other_photos))
        if self.trained_questions:
            sentences.append(f"It trained on {self.trained_questions:,} of the questions themselves.")
            sentences.append(_rest(self.accuracy_on_other_questions))
        if not self.has_whole_record:
            sentences.append("The model has no whole record of its training photos, so the score may include those.")
        return " ".join(sentences)


def _rest(accuracy: float | None) -> str:
    return "There are no others." if accuracy is None else f"On the others it scores {accuracy:.2f}."
