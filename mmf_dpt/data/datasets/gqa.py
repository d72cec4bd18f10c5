"""GQA, from the official archives as they unzip."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import file_stamps
from mmf_dpt.files.json_files import field, members
from mmf_dpt.files.tables import MappedTable, Row

DOWNLOADS = "https://nlp.stanford.edu/data/gqa"


class Gqa(DatasetFolder):
    """The split `val` is `val_balanced_questions.json`, and `val_all` is `val_all_questions.json`."""

    NAME, VARIABLE = "GQA", "GQA_DIR"
    FEATURE_FOLDERS, PHOTO_FOLDERS = ("features", "objects"), ("images",)
    HINTS: ClassVar = {
        "regions": [
            "objects/gqa_objects_info.json and objects/gqa_objects_*.h5 (or other features in features/)",
            f"unzip there from {DOWNLOADS}/objectFeatures.zip",
        ],
        "photos": ["images/<imageId>.jpg", f"unzip there from {DOWNLOADS}/images.zip"],
    }

    def questions(self, splits: Sequence[str]) -> MappedTable:
        files = self.question_files(splits)
        return question_table(["gqa", file_stamps(files)], lambda: (_row(*read) for read in read_records(files)))

    def question_files(self, splits: Sequence[str]) -> list[Path]:
        return [file for split in splits for file in chunks(self._questions_of(split))]

    def choices_files(self, splits: Sequence[str]) -> list[Path]:
        """Those of `eval.zip` that are here: each question's valid and plausible answers."""
        paths = (self._locate(f"{split.partition('_')[0]}_choices.json", "questions", "eval") for split in splits)
        return list(filter(Path.is_file, paths))

    def scene_graph_files(self, splits: Sequence[str]) -> list[Path]:
        """Those of `sceneGraphs.zip` that are here. Only train and val have any."""
        paths = (self._locate(f"{split.partition('_')[0]}_sceneGraphs.json", "sceneGraphs") for split in splits)
        return list(filter(Path.is_file, paths))

    def _missing_questions(self, splits: Sequence[str]) -> list[str]:
        if absent := [path.name for path in map(self._questions_of, splits) if not path.exists()]:
            return [f"  {', '.join(absent)}", f"    go at its top or in questions/: {DOWNLOADS}/questions1.2.zip"]
        return []

    def _questions_of(self, split: str) -> Path:
        stem = f"{split}_questions" if "_" in split else f"{split}_balanced_questions"
        folder = self._locate(stem, "questions")
        return folder if folder.is_dir() else self._locate(f"{stem}.json", "questions")


def chunks(path: Path) -> list[Path]:
    """The files of a split. `train_all_questions` is a folder of numbered ones."""
    if not path.is_dir():
        return [path]
    if not (files := sorted(path.glob("[!.]*.json"), key=lambda file: (len(file.name), file.name))):
        raise UserError(f"{path} holds no .json files.")
    return files


def read_records(files: Sequence[Path]) -> Iterator[tuple[str, Any, str]]:
    """Each question's id, its record, and a name for it in messages."""
    for path in files:
        question_id = None
        for question_id, record in members(path):
            yield question_id, record, f"{path}: question {question_id}"
        if question_id is None:
            raise UserError(f"{path} holds no questions. It must be a JSON object that maps ids to questions.")


def _row(question_id: str, record: Any, where: str) -> Row:
    """`fullAnswer` gives the answer away, so it is never kept."""
    image, question = field(record, "imageId", str, where), field(record, "question", str, where)
    answer = None if record.get("answer") is None else field(record, "answer", str, where).strip()
    return {"id": question_id, "image_id": image, "question": question, "answer": answer}
