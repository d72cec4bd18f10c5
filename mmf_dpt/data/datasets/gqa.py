"""GQA, from the official archives as they unzip."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmf_dpt.data.datasets.source import DatasetFolder, Hint
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import file_stamps
from mmf_dpt.files.json_files import field, stream_members
from mmf_dpt.files.tables import MappedTable, Row

DOWNLOADS = "https://nlp.stanford.edu/data/gqa"


class Gqa(DatasetFolder):
    """GQA's folder. The split `val` is `val_balanced_questions.json`, and `val_all` is `val_all_questions.json`."""

    NAME = "GQA"
    VARIABLE = "GQA_DIR"
    FEATURE_FOLDERS = ("features", "objects")
    PHOTO_FOLDERS = ("images",)
    REGIONS_HINT = Hint(
        "objects/gqa_objects_info.json and objects/gqa_objects_*.h5 (or other features in features/)",
        f"unzip there from {DOWNLOADS}/objectFeatures.zip",
    )
    PHOTOS_HINT = Hint("images/<imageId>.jpg", f"unzip there from {DOWNLOADS}/images.zip")

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""
        files = self.question_files(splits)

        def read() -> Iterator[Row]:
            for question_id, record, where in read_records(files):
                yield _to_row(question_id, record, where)

        return question_table(["gqa", file_stamps(files)], read)

    def question_files(self, splits: Sequence[str]) -> list[Path]:
        """The JSON files of the splits' questions."""
        return [file for split in splits for file in split_files(self._questions_path(split))]

    def choices_files(self, splits: Sequence[str]) -> list[Path]:
        """The splits' files from `eval.zip` that are here. They hold each question's valid and plausible answers."""
        return self._existing_files(splits, "choices.json", folders=("questions", "eval"))

    def scene_graph_files(self, splits: Sequence[str]) -> list[Path]:
        """The splits' files from `sceneGraphs.zip` that are here. Only train and val have any."""
        return self._existing_files(splits, "sceneGraphs.json", folders=("sceneGraphs",))

    def _existing_files(self, splits: Sequence[str], ending: str, folders: Sequence[str]) -> list[Path]:
        """The files such as `val_<ending>` that are here. `val` and `val_all` share one."""
        families = [split.partition("_")[0] for split in splits]
        paths = [self._locate(f"{family}_{ending}", *folders) for family in families]
        return [path for path in paths if path.is_file()]

    def _missing_questions_hint(self, splits: Sequence[str]) -> Hint | None:
        paths = [self._questions_path(split) for split in splits]
        if missing := [path.name for path in paths if not path.exists()]:
            return Hint(", ".join(missing), f"go at its top or in questions/: {DOWNLOADS}/questions1.2.zip")
        return None

    def _questions_path(self, split: str) -> Path:
        """The split's folder of question files, or else its one file."""
        stem = f"{split}_questions" if "_" in split else f"{split}_balanced_questions"
        folder = self._locate(stem, "questions")
        if folder.is_dir():
            return folder
        return self._locate(f"{stem}.json", "questions")


def split_files(path: Path) -> list[Path]:
    """The files of a split, in order. `train_all_questions` is a folder of numbered ones."""
    if not path.is_dir():
        return [path]
    # Shorter names first, so that 2 comes before 10.
    files = sorted(path.glob("[!.]*.json"), key=lambda file: (len(file.name), file.name))
    if not files:
        raise UserError(f"{path} holds no .json files.")
    return files


def read_records(files: Sequence[Path]) -> Iterator[tuple[str, Any, str]]:
    """Each question's id, its JSON record, and a name for it in error messages."""
    for path in files:
        is_empty = True
        for question_id, record in stream_members(path):
            is_empty = False
            yield question_id, record, f"{path}: question {question_id}"
        if is_empty:
            raise UserError(f"{path} holds no questions. It must be a JSON object that maps ids to questions.")


def _to_row(question_id: str, record: Any, where: str) -> Row:
    """A record's row in the question table. `fullAnswer` gives the answer away, so it is never kept."""
    image_id = field(record, "imageId", str, where)
    question = field(record, "question", str, where)
    answer = None
    if record.get("answer") is not None:
        answer = field(record, "answer", str, where).strip()
    return {"id": question_id, "image_id": image_id, "question": question, "answer": answer}
