"""GQA, from the official archives as they unzip."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import ijson

from mmf_dpt.cache import file_stamps
from mmf_dpt.console import track
from mmf_dpt.data.questions import question_table
from mmf_dpt.data.region_files import GQA_INFO, gqa_objects_store, npz_files, npz_store
from mmf_dpt.data.regions import RegionStore
from mmf_dpt.data.tables import MappedTable, Row
from mmf_dpt.errors import UserError

DOWNLOADS = "https://nlp.stanford.edu/data/gqa"


class Gqa:
    """The split `val` is `val_balanced_questions.json`, and `val_all` is `val_all_questions.json`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def require(self, splits: Sequence[str]) -> None:
        lines = []
        if absent := [path.name for path in map(self._question_file, splits) if not path.is_file()]:
            lines += [f"  {', '.join(absent)}", f"    go at its top or in questions/: {DOWNLOADS}/questions1.2.zip"]
        if not (self._has_npz() or (self.root / "objects" / GQA_INFO).is_file()):
            lines += [
                f"  objects/{GQA_INFO} and objects/gqa_objects_*.h5 (or features/<imageId>.npz)",
                f"    unzip there from {DOWNLOADS}/objectFeatures.zip",
            ]
        if lines:
            ending = "Nothing is downloaded for you. If GQA is in another folder, name it in GQA_DIR."
            raise UserError("\n".join([f"GQA's files are missing from {self.root}:", *lines, ending]))

    def questions(self, splits: Sequence[str]) -> MappedTable:
        files = [self._question_file(split) for split in splits]
        return question_table(["gqa", file_stamps(files)], lambda: chain.from_iterable(map(read_questions, files)))

    def regions(self) -> RegionStore:
        return npz_store(self.root / "features") if self._has_npz() else gqa_objects_store(self.root / "objects")

    def _has_npz(self) -> bool:
        return bool(npz_files(self.root / "features"))

    def _question_file(self, split: str) -> Path:
        name = f"{split}_questions.json" if "_" in split else f"{split}_balanced_questions.json"
        return self.root / name if (self.root / name).is_file() else self.root / "questions" / name


def read_questions(path: Path) -> Iterator[Row]:
    """Stream a question file. `fullAnswer` gives the answer away, so it is never kept."""
    empty = True
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = SimpleNamespace(read=lambda size: file.read(size).encode())  # ijson reads bytes.
            for question_id, record in track(ijson.kvitems(text, "", use_float=True), f"Reading {path.name}", None):
                empty = False
                yield _row(question_id, record, path)
    except (ijson.JSONError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not whole UTF-8 JSON: {str(error).splitlines()[0]}") from error
    if empty:
        raise UserError(f"{path} holds no questions. It must be a JSON object that maps ids to questions.")


def _row(question_id: str, record: object, path: Path) -> Row:
    fields = record if isinstance(record, dict) else {}
    for name in ("imageId", "question", "answer"):
        value = fields.get(name)
        if not (isinstance(value, str) and value.strip()) and not (name == "answer" and value is None):
            raise UserError(f"{path}: question {question_id} needs text as its '{name}', and has {value!r}.")
    answer = fields.get("answer") and fields["answer"].strip()  # As in a given answer list.
    return {"id": question_id, "image_id": fields["imageId"], "question": fields["question"], "answer": answer}
