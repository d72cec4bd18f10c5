"""What a model has trained on, with the models that it started from. It holds checksums, and no name or word."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mmf_dpt.data.images.identity import MARK_LENGTH, Identity
from mmf_dpt.data.questions.matching import question_key
from mmf_dpt.files.cache import digest

NEARLY_ALL = 0.9


@dataclass(frozen=True)
class TrainingRecord:
    """The marks of the `photos`, and for a user's own data those of the `questions` on them.

    It is not whole if one of the models kept no record, as those of release 1 and of a PyTorch loop do not.
    """

    photos: frozenset[str] = frozenset()
    questions: frozenset[str] = frozenset()
    is_whole: bool = True

    def has_photo(self, photo: Identity) -> bool:
        return photo.mark in self.photos or photo.old_mark in self.photos

    def has_question(self, photo: Identity, question: str) -> bool:
        return bool(self.questions) and question_mark(photo, question) in self.questions

    def is_within(self, other: "TrainingRecord") -> bool:
        """Whether `other` has nearly all of its questions, or without those of its photos. A few may be deleted."""
        own, others = (self.questions, other.questions) if self.questions else (self.photos, other.photos)
        return len(own & others) >= NEARLY_ALL * len(own)

    def adding(self, photos: Iterable[Identity], questions: Iterable[tuple[Identity, str]]) -> "TrainingRecord":
        """The record after training on these too."""
        added = list(photos)
        earlier = self.photos - {photo.old_mark for photo in added}
        marks = {question_mark(photo, question) for photo, question in questions}
        return TrainingRecord(earlier | {photo.mark for photo in added}, self.questions | marks, self.is_whole)

    def to_json(self) -> dict[str, Any]:
        return {"photos": sorted(self.photos), "questions": sorted(self.questions), "is_whole": self.is_whole}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "TrainingRecord":
        return cls(frozenset(content["photos"]), frozenset(content["questions"]), content["is_whole"])


NOTHING = TrainingRecord()
UNKNOWN = TrainingRecord(is_whole=False)


def question_mark(photo: Identity, question: str) -> str:
    """It takes the photo's whole checksum, of which a model stores a quarter. So only the photo can confirm a guess."""
    return digest([photo.pixels, question_key(question)])[:MARK_LENGTH]
