"""VQA v2 and VQA-CP v2, from the official archives as they unzip."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf_dpt.data.datasets.source import DatasetFolder, Hint
from mmf_dpt.data.questions.answers import most_common_answer
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.cache import file_stamps
from mmf_dpt.files.json_files import field, stream_items
from mmf_dpt.files.tables import MappedTable, Row

DOWNLOADS = "https://visualqa.org/download.html"
SPLITS = {"train": "train2014", "val": "val2014", "testdev": "test-dev2015", "test": "test2015"}
LABELLED_SPLITS = ("train", "val")
COCO_FOLDERS = ("train2014", "val2014", "test2015")


@dataclass(frozen=True, slots=True)
class Annotation:
    """The answers to one question, and the types that its accuracy is broken down by."""

    image_id: str
    answers: list[str]  # One from each person who was asked.
    most_common_answer: str
    answer_type: str | None
    question_type: str | None


@dataclass(frozen=True)
class SplitFiles:
    """The question file of one split, and its annotation file if it is labelled."""

    questions: Path
    annotations: Path | None

    @property
    def paths(self) -> list[Path]:
        """Its one or two files."""
        return [self.questions, self.annotations] if self.annotations else [self.questions]


class Vqa2(DatasetFolder):
    """VQA v2's folder, with COCO's photos or their features."""

    NAME = "VQA v2"
    VARIABLE = "VQA_DIR"
    QUESTIONS_URL = DOWNLOADS
    FEATURE_FOLDERS = ("features",)
    PHOTO_FOLDERS = (*COCO_FOLDERS, "images", *(f"images/{folder}" for folder in COCO_FOLDERS))
    REGIONS_HINT = Hint("features/", "holds COCO's region features, as bottom-up TSV files or in another known format")
    PHOTOS_HINT = Hint(
        "train2014/, val2014/ and test2015/", f"are COCO's photos, at its top or in images/: {DOWNLOADS}"
    )

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""
        split_files = [self._split_files(split) for split in splits]

        def read() -> Iterator[Row]:
            for files in split_files:
                yield from _read_split(files)

        stamps = [file_stamps(files.paths) for files in split_files]
        return question_table(["vqa2", stamps], read)

    def annotation_files(self, splits: Sequence[str]) -> list[Path]:
        """The annotation files of those splits that are labelled."""
        split_files = [self._split_files(split) for split in splits]
        return [files.annotations for files in split_files if files.annotations]

    def _missing_questions_hint(self, splits: Sequence[str]) -> Hint | None:
        paths = [path for split in splits for path in self._split_files(split).paths]
        if missing := [path.name for path in paths if not path.is_file()]:
            return Hint(", ".join(missing), f"go at its top, or in questions/ and annotations/: {self.QUESTIONS_URL}")
        return None

    def _split_files(self, split: str) -> SplitFiles:
        require_choice("A split of VQA v2", split, SPLITS)
        questions = self._locate(f"v2_OpenEnded_mscoco_{SPLITS[split]}_questions.json", "questions")
        if split not in LABELLED_SPLITS:
            return SplitFiles(questions, None)
        annotations = self._locate(f"v2_mscoco_{SPLITS[split]}_annotations.json", "annotations")
        return SplitFiles(questions, annotations)


class VqaCp2(Vqa2):
    """VQA v2's train and val, divided anew so that each kind of question has other answers in test than in train."""

    NAME = "VQA-CP v2"
    QUESTIONS_URL = "https://computing.ece.vt.edu/~aish/vqacp/"

    def _split_files(self, split: str) -> SplitFiles:
        require_choice("A split of VQA-CP v2", split, ("train", "test"))
        questions = self._locate(f"vqacp_v2_{split}_questions.json", "questions")
        annotations = self._locate(f"vqacp_v2_{split}_annotations.json", "annotations")
        return SplitFiles(questions, annotations)


def read_annotations(path: Path) -> dict[str, Annotation]:
    """The annotations in a file, by question id."""
    annotations = {}
    for question_id, record, where in _read_records(path, "annotations"):
        answers = _human_answers(record, where)
        if question_id in annotations:
            raise UserError(f"{where} occurs twice.")
        most_common = record.get("multiple_choice_answer") or most_common_answer(answers)
        annotations[question_id] = Annotation(
            image_id=_image_id(record, where),
            answers=answers,
            most_common_answer=str(most_common).strip(),
            answer_type=record.get("answer_type"),
            question_type=record.get("question_type"),
        )
    return annotations


def _image_id(record: dict[str, Any], where: str) -> str:
    """A number, as COCO's are; or text, as other datasets have in VQA's layout."""
    return str(field(record, "image_id", str if isinstance(record.get("image_id"), str) else int, where))


def _human_answers(record: object, where: str) -> list[str]:
    """Each person's answer in an annotation record. They are interned, because the same few repeat."""
    entries = field(record, "answers", list, where)
    answers = [entry.get("answer") if isinstance(entry, dict) else None for entry in entries]
    if not answers or not all(isinstance(answer, str) for answer in answers):
        raise UserError(f"{where} needs 'answers', each with text as its 'answer'.")
    return [sys.intern(str(answer)) for answer in answers]


def _read_split(files: SplitFiles) -> Iterator[Row]:
    """The question table's rows for one split."""
    annotations = read_annotations(files.annotations) if files.annotations else None
    for question_id, record, where in _read_records(files.questions, "questions"):
        question = field(record, "question", str, where)
        row: dict[str, object] = {"id": question_id, "image_id": _image_id(record, where), "question": question}
        if annotations is not None:
            if question_id not in annotations:
                raise UserError(f"{where} is not in {files.annotations}.")
            row["answer"] = annotations[question_id].most_common_answer
            row["answers"] = annotations[question_id].answers
        yield row


def _read_records(path: Path, key: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each record's question id, the record, and a name for it in error messages.

    VQA v2 has the list of records under `key`; VQA-CP's files are bare lists.
    """
    for list_key in (key, None):
        has_records = False
        for number, record in enumerate(stream_items(path, list_key), 1):
            has_records = True
            question_id = str(field(record, "question_id", int, f"{path}: entry {number}"))
            yield question_id, record, f"{path}: question {question_id}"
        if has_records:
            return
    raise UserError(f"{path} holds no {key}. It must be a JSON list of them, or an object with one as its '{key}'.")
