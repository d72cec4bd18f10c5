"""A user's own data: a table of questions, and a folder of photos or of their features."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import ClassVar

from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.data.images.photos import SUFFIXES, Photos, path_id
from mmf_dpt.data.questions import sheets
from mmf_dpt.data.questions.sheets import Record
from mmf_dpt.data.questions.table import question_table, sort_by_hash
from mmf_dpt.errors import UserError, join_names, require_choice
from mmf_dpt.files.cache import digest, file_stamps
from mmf_dpt.files.tables import MappedTable, Row

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "testdev"], "test"),
}

# Without a split column, test and val each get this share of the images.
SHARE = 0.1

# So many answers to a question are taken for people's votes, as in VQA; fewer, for alternatives that are all right.
VOTES = 10


class Custom(DatasetFolder):
    NAME, VARIABLE = "Your data", "DATA_DIR"
    FEATURE_FOLDERS, PHOTO_FOLDERS = ("features",), ("images",)
    HINTS: ClassVar = {}

    def require(self, splits: Sequence[str], images: str | None) -> None:
        for split in splits:
            require_choice("A split of your own data", split, SPLITS.values())
        self._table()
        photos, features = self.root / "images", self.root / "features"
        if images == "photos" and not self.photos().paths:
            raise UserError(f"There are no photos in {photos}.")
        if images == "regions" and not self._feature_places():
            raise UserError(f"There are no features in {features}. Make them: mmf-dpt extract {photos} {features}")

    def photos(self) -> Photos:
        return self._photos

    @cached_property
    def _photos(self) -> Photos:
        return Photos.under(self.root / "images")

    def questions(self, splits: Sequence[str]) -> MappedTable:
        path, images = self._table(), list(self.photos().paths or self.regions().image_ids)

        def read() -> Iterator[Row]:
            rows = list(_rows(sheets.read_records(path), _image_finder(images, self.root)))
            if absent := [name for name in splits if name != "val" and all(row["split"] != name for row in rows)]:
                raise UserError(f"{path} has no {absent[0]} rows. Name some in its split column, or leave that out.")
            return (row for name in splits for row in rows if row["split"] == name)

        return question_table(["custom", file_stamps([path]), digest(images), list(splits)], read)

    def _table(self) -> Path:
        names = [f"questions{suffix}" for suffix in sheets.SUFFIXES]
        found = [path for path in sorted(self.root.glob("*")) if path.name.lower() in names]
        if not found:
            raise UserError(
                f"{self.root} has none of {join_names(names)}. If your data is elsewhere, name it in DATA_DIR."
            )
        if len(found) > 1:
            raise UserError(f"{self.root} has both {found[0].name} and {found[1].name}. Keep one.")
        return found[0]


def _image_finder(images: Sequence[str], root: Path) -> Callable[[Record], str]:
    """A table names an image by its id or by any path that ends with that, or by the end of its id if that is clear."""

    def folded(name: str) -> tuple[str, ...]:
        return PurePosixPath(unicodedata.normalize("NFC", name).casefold()).parts

    known, by_name = {*images}, defaultdict(list)
    for image in images:
        by_name[folded(image)[-1]].append((folded(image), image))

    def find(record: Record) -> str:
        path = PurePosixPath(record.image.replace("\\", "/"))
        name = path_id(path.with_suffix("") if path.suffix.lower() in SUFFIXES else path)
        if name in known:
            return name
        parts = folded(name) or ("",)
        fitting = [(own, image) for own, image in by_name[parts[-1]] if own[-len(parts) :] == parts[-len(own) :]]
        longest = max((min(len(own), len(parts)) for own, _ in fitting), default=0)
        found = [image for own, image in fitting if min(len(own), len(parts)) == longest]
        if len(found) != 1:
            fault = f"could be any of {join_names(found)}" if found else f"is not among the images in {root}"
            raise UserError(f"{record.where}: '{record.image}' {fault}.")
        return found[0]

    return find


def _rows(records: Sequence[Record], find_image: Callable[[Record], str]) -> Iterator[Row]:
    images, spelling = list(map(find_image, records)), _spellings(answer for r in records for answer in r.answers)
    splits = list(map(_given_split, records)) if any(record.split for record in records) else _by_image(images)
    has_ids, places = any(record.id for record in records), dict[str, str]()
    is_labelled = any(record.answers for record, split in zip(records, splits, strict=True) if split == "test")
    for number, (record, image, split) in enumerate(zip(records, images, splits, strict=True), 1):
        if not record.answers and (is_labelled or split != "test" or not record.split):
            raise UserError(f"{record.where} has no answer. Only the rows of a test split may lack one, and then all.")
        if has_ids and not record.id:
            raise UserError(f"{record.where} has no id, unlike other rows.")
        if has_ids and (earlier := places.setdefault(record.id, record.where)) != record.where:
            raise UserError(f"{record.where} has the id '{record.id}', as does {earlier.rpartition(', ')[2]}.")
        answers = [spelling[answer.casefold()] for answer in record.answers]
        several = {"answers" if len(answers) >= VOTES else "accepted": answers} if len(answers) > 1 else {}
        row = {"id": record.id or str(number), "image_id": image, "question": record.question, "split": split}
        yield {**row, "answer": max(answers, key=answers.count, default=None), **several}


def _spellings(answers: Iterable[str]) -> dict[str, str]:
    """ "Yes" and "yes" are one answer, spelled as it most often is."""
    return {answer.casefold(): answer for answer, _ in reversed(Counter(answers).most_common())}


def _given_split(record: Record) -> str:
    if record.split.casefold() not in SPLITS:
        raise UserError(f"{record.where} has the split '{record.split}', which is none of train, val and test.")
    return SPLITS[record.split.casefold()]


def _by_image(images: Sequence[str]) -> list[str]:
    order = sort_by_hash({*images})
    if len(order) < 2:
        raise UserError("All questions are on one image, so none can be set aside to score the model on.")
    count = round(SHARE * len(order))
    splits = dict(zip(order, ["test"] * max(count, 1) + ["val"] * count, strict=False))
    return [splits.get(image, "train") for image in images]
