"""VQA v2 and VQA-CP v2, from the official archives as they unzip."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.cache import file_stamps
from mmf_dpt.files.json_files import field, items
from mmf_dpt.files.tables import MappedTable, Row

DOWNLOADS = "https://visualqa.org/download.html"
SPLITS = {"train": "train2014", "val": "val2014", "testdev": "test-dev2015", "test": "test2015"}
LABELLED = ("train", "val")
COCO_FOLDERS = ("train2014", "val2014", "test2015")


@dataclass(frozen=True, slots=True)
class Annotation:
    image_id: str
    answers: list[str]  # One from each person who was asked.
    commonest: str
    answer_type: str | None
    question_type: str | None


class Vqa2(DatasetFolder):
    NAME, VARIABLE = "VQA v2", "VQA_DIR"
    QUESTIONS_FROM = DOWNLOADS
    FEATURE_FOLDERS = ("features",)
    PHOTO_FOLDERS = (*COCO_FOLDERS, "images", *(f"images/{folder}" for folder in COCO_FOLDERS))
    HINTS: ClassVar = {
        "regions": ["features/", "holds COCO's region features, as bottom-up TSV files or in another known format"],
        "photos": ["train2014/, val2014/ and test2015/", f"are COCO's photos, at its top or in images/: {DOWNLOADS}"],
    }

    def questions(self, splits: Sequence[str]) -> MappedTable:
        def read() -> Iterator[Row]:
            for split in splits:
                yield from _read_split(*self._files(split))

        return question_table(["vqa2", [file_stamps(self._files(split)) for split in splits]], read)

    def annotation_files(self, splits: Sequence[str]) -> list[Path]:
        return [path for split in splits for path in self._files(split)[1:]]

    def _missing_questions(self, splits: Sequence[str]) -> list[str]:
        if absent := [path.name for split in splits for path in self._files(split) if not path.is_file()]:
            place = f"    go at its top, or in questions/ and annotations/: {self.QUESTIONS_FROM}"
            return [f"  {', '.join(absent)}", place]
        return []

    def _files(self, split: str) -> list[Path]:
        """The questions, and the annotations if the split has any."""
        require_choice("A split of VQA v2", split, SPLITS)
        questions = self._locate(f"v2_OpenEnded_mscoco_{SPLITS[split]}_questions.json", "questions")
        annotations = self._locate(f"v2_mscoco_{SPLITS[split]}_annotations.json", "annotations")
        return [questions, annotations] if split in LABELLED else [questions]


class VqaCp2(Vqa2):
    """VQA v2's train and val, divided anew so that each kind of question has other answers in test than in train."""

    NAME, QUESTIONS_FROM = "VQA-CP v2", "https://computing.ece.vt.edu/~aish/vqacp/"

    def _files(self, split: str) -> list[Path]:
        require_choice("A split of VQA-CP v2", split, ("train", "test"))
        return [self._locate(f"vqacp_v2_{split}_{kind}.json", kind) for kind in ("questions", "annotations")]


def read_annotations(path: Path) -> dict[str, Annotation]:
    found = {}
    for question_id, record, where in _records(path, "annotations"):
        given = [
            entry.get("answer") if isinstance(entry, dict) else None for entry in field(record, "answers", list, where)
        ]
        if not given or not all(isinstance(answer, str) for answer in given):
            raise UserError(f"{where} needs 'answers', each with text as its 'answer'.")
        if question_id in found:
            raise UserError(f"{where} occurs twice.")
        answers = [sys.intern(str(answer)) for answer in given]
        commonest = str(record.get("multiple_choice_answer") or max(answers, key=answers.count)).strip()
        image = str(field(record, "image_id", int, where))
        found[question_id] = Annotation(
            image, answers, commonest, record.get("answer_type"), record.get("question_type")
        )
    return found


def _read_split(questions: Path, annotations: Path | None = None) -> Iterator[Row]:
    known = read_annotations(annotations) if annotations else {}
    for question_id, record, where in _records(questions, "questions"):
        image, text = field(record, "image_id", int, where), field(record, "question", str, where)
        row = {"id": question_id, "image_id": str(image), "question": text}
        if annotations and question_id not in known:
            raise UserError(f"{where} is not in {annotations}.")
        yield {**row, "answer": known[question_id].commonest, "answers": known[question_id].answers} if known else row


def _records(path: Path, key: str) -> Iterator[tuple[str, dict, str]]:
    """VQA v2 has them under `key`; VQA-CP's files are bare lists."""
    for under in (key, None):
        number = 0
        for number, record in enumerate(items(path, under), 1):
            question_id = str(field(record, "question_id", int, f"{path}: entry {number}"))
            yield question_id, record, f"{path}: question {question_id}"
        if number:
            return
    raise UserError(f"{path} holds no {key}. It must be a JSON list of them, or an object with one as its '{key}'.")
