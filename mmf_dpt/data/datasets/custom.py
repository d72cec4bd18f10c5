"""A user's own data: a table of questions, and a folder of photos or of their features."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.data.images.features import npz
from mmf_dpt.data.images.photos import SUFFIXES, Photos, path_id
from mmf_dpt.data.questions import sheets
from mmf_dpt.data.questions.answers import most_common_answer
from mmf_dpt.data.questions.sheets import Record
from mmf_dpt.data.questions.table import question_table, sort_by_hash
from mmf_dpt.errors import UserError, join_names, require_choice
from mmf_dpt.files.cache import cached_folder, digest, file_stamps
from mmf_dpt.files.tables import MappedTable, Row

# The split that each name in a table's split column stands for.
SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
    "testdev": "test",
}

# Without a split column, test and val each get this share of the images.
HELD_OUT_SHARE = 0.1

# So many answers to a question are taken for people's votes, as in VQA; fewer, for alternatives that are all right.
MIN_VOTES = 10


@dataclass(frozen=True)
class Custom(DatasetFolder):
    """A folder with a table such as `questions.csv`, and `images/` or `features/`."""

    stable_split: bool = True

    NAME = "Your data"
    VARIABLE = "DATA_DIR"
    FEATURE_FOLDERS = ("features",)
    PHOTO_FOLDERS = ("images",)

    def require(self, splits: Sequence[str], images: str | None) -> None:
        """Raise an error for an unknown split, or if the table, or the "photos" or "regions", are missing."""
        for split in splits:
            require_choice("A split of your own data", split, SPLITS.values())
        self._find_table()
        photo_folder = self.root / "images"
        feature_folder = self.root / "features"
        if images == "photos" and not self.photos().paths:
            raise UserError(f"There are no photos in {photo_folder}.")
        if images == "regions" and not self._feature_paths():
            command = f"mmf-dpt extract {photo_folder} {feature_folder}"
            raise UserError(f"There are no features in {feature_folder}. Make them: {command}")
        if images == "regions":
            self._require_current_features()

    def _require_current_features(self) -> None:
        """Refuse features that `extract` made from photos that have changed since. It is checked once."""
        pairs: dict[Path, Path] = {}  # A photo, and its file of features.
        for folder in self._feature_paths():
            files = {photo: folder / f"{image}.npz" for image, photo in self.photos().paths.items()}
            pairs |= {photo: file for photo, file in files.items() if file.is_file()}

        def check(_: Path) -> None:
            changed = [str(photo) for photo, file in pairs.items() if npz.is_of_another_photo(file, photo)]
            if changed:
                raise UserError(
                    f"These photos have changed since their features were made: {join_names(changed)}. "
                    "Run mmf-dpt extract again, with the same options."
                )

        cached_folder("current", [file_stamps(pairs), file_stamps(pairs.values())], check)

    def photos(self) -> Photos:
        """The photos at any depth under `images/`."""
        return self._photos

    @cached_property
    def _photos(self) -> Photos:
        return Photos.under(self.root / "images")

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other. Only val may be empty."""
        path = self._find_table()
        image_ids = list(self.photos().paths or self.regions().image_ids)

        def read() -> Iterator[Row]:
            records = sheets.read_records(path)
            rows_by_split = _rows_by_split(records, _ImageFinder(image_ids, self.root), self.stable_split)
            for split in splits:
                if split != "val" and not rows_by_split[split]:
                    raise UserError(f"{path} has no {split} rows. Name some in its split column, or leave that out.")
            return (row for split in splits for row in rows_by_split[split])

        return question_table(["custom", file_stamps([path]), digest(image_ids), list(splits), self.stable_split], read)

    def _find_table(self) -> Path:
        """The folder's one table of questions."""
        names = [f"questions{suffix}" for suffix in sheets.SUFFIXES]
        tables = [path for path in sorted(self.root.glob("*")) if path.name.lower() in names]
        if not tables:
            raise UserError(
                f"{self.root} has none of {join_names(names)}. If your data is elsewhere, name it in DATA_DIR."
            )
        if len(tables) > 1:
            raise UserError(f"{self.root} has both {tables[0].name} and {tables[1].name}. Keep one.")
        return tables[0]


class _ImageFinder:
    """A look-up from the way that a table names an image to the image's id.

    A table may give the id, any path that ends with the id, or the end of the id if only one image has that.
    """

    def __init__(self, image_ids: Sequence[str], root: Path) -> None:
        self._root = root
        self._image_ids = set(image_ids)
        self._by_path: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for image_id in image_ids:
            parts = _folded_parts(image_id)
            self._by_path[parts].append(image_id)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(image_id)

    def find(self, record: Record) -> str:
        """The id of the one image that `record` names."""
        path = PurePosixPath(record.image.replace("\\", "/"))
        if path.suffix.lower() in SUFFIXES:
            path = path.with_suffix("")
        name = path_id(path)
        if name in self._image_ids:
            return name
        matches = self._longest_matches(name)
        if not matches:
            raise UserError(f"{record.where}: '{record.image}' is not among the images in {self._root}.")
        if len(matches) > 1:
            raise UserError(f"{record.where}: '{record.image}' could be any of {join_names(matches)}.")
        return matches[0]

    def _longest_matches(self, name: str) -> list[str]:
        """Of the ids that end with `name` or that `name` ends with, those that share the most path parts with it."""
        parts = _folded_parts(name)
        if parts in self._by_ending:
            return self._by_ending[parts]
        endings = (parts[start:] for start in range(1, len(parts)))
        return next((self._by_path[ending] for ending in endings if ending in self._by_path), [])


def _folded_parts(name: str) -> tuple[str, ...]:
    """The parts of a path, made the same whatever their case and Unicode form."""
    folded = unicodedata.normalize("NFC", name).casefold()
    return PurePosixPath(folded).parts


def _rows_by_split(
    records: Sequence[Record], image_finder: _ImageFinder, stable_split: bool
) -> defaultdict[str, list[Row]]:
    """The question table's rows for each split. Without an id column, a question's id is its number in the table."""
    image_ids = [image_finder.find(record) for record in records]
    if any(record.split for record in records):
        splits = [_given_split(record) for record in records]
    else:
        splits = _split_by_image(image_ids, stable_split)
    _check_answers_and_ids(records, splits)

    spellings = _usual_spellings(records)
    rows: defaultdict[str, list[Row]] = defaultdict(list)
    for number, (record, image_id, split) in enumerate(zip(records, image_ids, splits, strict=True), 1):
        answers = [spellings[answer.casefold()] for answer in record.answers]
        row = {
            "id": record.id or str(number),
            "image_id": image_id,
            "question": record.question,
            "answer": most_common_answer(answers) if answers else None,
            "answers": answers if len(answers) >= MIN_VOTES else None,
            "accepted": answers if 1 < len(answers) < MIN_VOTES else None,
        }
        rows[split].append(row)
    return rows


def _check_answers_and_ids(records: Sequence[Record], splits: Sequence[str]) -> None:
    """Raise an error for the first record that lacks an answer or an id that it needs, or that repeats an id."""
    has_ids = any(record.id for record in records)
    is_test_labelled = any(record.answers for record, split in zip(records, splits, strict=True) if split == "test")
    records_by_id: dict[str, Record] = {}
    for record, split in zip(records, splits, strict=True):
        is_marked_as_test = split == "test" and record.split != ""
        may_lack_answer = is_marked_as_test and not is_test_labelled
        if not record.answers and not may_lack_answer:
            raise UserError(f"{record.where} has no answer. Only the rows of a test split may lack one, and then all.")
        if not has_ids:
            continue
        if not record.id:
            raise UserError(f"{record.where} has no id, unlike other rows.")
        if earlier := records_by_id.get(record.id):
            earlier_line = earlier.where.rpartition(", ")[2]
            raise UserError(f"{record.where} has the id '{record.id}', as does {earlier_line}.")
        records_by_id[record.id] = record


def _usual_spellings(records: Sequence[Record]) -> dict[str, str]:
    """The most common spelling of each answer, by its case-folded form: "Yes" and "yes" are one answer."""
    counts = Counter(answer for record in records for answer in record.answers)
    spellings: dict[str, str] = {}
    for answer, _ in counts.most_common():
        spellings.setdefault(answer.casefold(), answer)
    return spellings


def _given_split(record: Record) -> str:
    """The split that a record's split column names."""
    name = record.split.casefold()
    if name not in SPLITS:
        raise UserError(f"{record.where} has the split '{record.split}', which is none of train, val and test.")
    return SPLITS[name]


def _split_by_image(image_ids: Sequence[str], stable_split: bool) -> list[str]:
    """A split for each question, from its image's id. Test and train get at least one image, and val may get none."""
    images = set(image_ids)
    if len(images) < 2:
        raise UserError("All questions are on one image, so none can be set aside to score the model on.")
    held_out = _held_out_by_lot(images) if stable_split else _held_out_by_rank(images)
    return [held_out.get(image_id, "train") for image_id in image_ids]


def _held_out_by_lot(image_ids: set[str]) -> dict[str, str]:
    """The val and test images. Each draws a lot from its id alone, so new photos move no trained one into those."""
    lots = {image: int.from_bytes(hashlib.sha256(image.encode()).digest()[:6], "big") / 2**48 for image in image_ids}
    lowest, *others, _highest = sorted(lots, key=lots.__getitem__)
    held_out = {lowest: "test"}
    for image in others:
        if lots[image] < 2 * HELD_OUT_SHARE:
            held_out[image] = "test" if lots[image] < HELD_OUT_SHARE else "val"
    return held_out


def _held_out_by_rank(image_ids: set[str]) -> dict[str, str]:
    """The val and test images, as exact shares. An image's place then depends on the others."""
    images = sort_by_hash(image_ids)
    val_count = round(HELD_OUT_SHARE * len(images))
    test_count = max(val_count, 1)
    test_images = images[:test_count]
    val_images = images[test_count : test_count + val_count]
    return dict.fromkeys(test_images, "test") | dict.fromkeys(val_images, "val")
