"""A user's own data: tables of questions, and a folder of photos or of their features."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.console import notice_once
from mmf_dpt.data.datasets.own_questions import OwnQuestions, read_own_questions
from mmf_dpt.data.datasets.own_splits import Reading, draw_splits
from mmf_dpt.data.datasets.own_tables import find_tables, split_of_table, unread_tables
from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.data.images.embedded import embedded_folder
from mmf_dpt.data.images.features import npz, open_features
from mmf_dpt.data.images.finder import ImageFinder
from mmf_dpt.data.images.identity import Identity
from mmf_dpt.data.images.photos import Photos, PhotoStore
from mmf_dpt.data.images.regions import RegionStore
from mmf_dpt.data.questions.record import NOTHING, TrainingRecord
from mmf_dpt.data.questions.split_names import splits_meant
from mmf_dpt.data.questions.table import FORMAT_VERSION, SCHEMA, question_table
from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.questions import answers_file
from mmf_dpt.errors import UserError, first_problems, join_names
from mmf_dpt.files.cache import cached_folder, digest, file_stamps
from mmf_dpt.files.tables import MappedTable, Row, write_table

ALL_SPLITS_SCHEMA = pa.schema([*SCHEMA, ("split", pa.string()), ("others", pa.string())])


@dataclass(frozen=True)
class Custom(DatasetFolder):
    """A folder with a table such as `questions.csv`, and `images/` or `features/`.

    `tables` and `images` replace those that the folder would give. No drawn split holds out what the run's starting
    model has `trained_on`.
    """

    tables: Sequence[Path] = ()
    images: Path | None = None
    columns: Columns = field(default_factory=Columns)
    reading: Reading = field(default_factory=Reading)
    trained_on: TrainingRecord = NOTHING

    NAME = "Your data"
    VARIABLE = "DATA_DIR"
    FEATURE_FOLDERS = ("features",)
    PHOTO_FOLDERS = ("images",)

    def require(self, splits: Sequence[str], images: str | None, extract_options: str = "") -> None:
        """Raise an error if the table, or the "photos" or "regions", are missing.

        `extract_options` are those with which a trained model's features were made.
        """
        _ = self.table_splits
        if images == "photos" and not self.photos().paths:
            raise UserError(f"There are no photos in {self.photo_folder}.")
        if images == "regions" and not self._feature_paths():
            feature_folder = self.root / "features"
            command = f"mmf-dpt extract {self.photo_folder} {feature_folder} {extract_options}".rstrip()
            raise UserError(f"There are no features in {feature_folder}. Make them: {command}")
        if images == "regions":
            self.require_current_features()

    def require_current_features(self) -> None:
        """Refuse features that `extract` made from photos that have changed since. It is checked once."""
        pairs: dict[Path, Path] = {}  # A photo, and its file of features.
        for folder in self._feature_paths():
            files = {photo: folder / f"{image}.npz" for image, photo in self.folder_photos.paths.items()}
            pairs |= {photo: file for photo, file in files.items() if file.is_file()}

        def check(_: Path) -> None:
            changed = [str(photo) for photo, file in pairs.items() if npz.is_of_another_photo(file, photo)]
            if changed:
                raise UserError(
                    f"These photos have changed since their features were made: {join_names(changed)}. "
                    "Run mmf-dpt extract again, with the same options."
                )

        cached_folder("current", [file_stamps(pairs), file_stamps(pairs.values())], check)

    @cached_property
    def table_splits(self) -> dict[Path, str | None]:
        """Each table, with the split that its name gives. The name of an only table gives none."""
        tables = self.tables or find_tables(self.root, self.columns)
        if missing := [str(path) for path in tables if not path.is_file()]:
            raise UserError(f"There is no table at {join_names(missing)}.")
        return {path: split_of_table(path, self.root) if len(tables) > 1 else None for path in tables}

    @cached_property
    def photo_folder(self) -> Path:
        """`images/`; or else the whole folder, for a published dataset that has no `features/` either."""
        usual = self.root / "images"
        return self.images or (usual if usual.is_dir() or self.features or self._is_extracted() else self.root)

    def _is_extracted(self) -> bool:
        """Whether there are features, but not those of the whole folder's photos."""
        features = self.root / "features"
        if not features.is_dir():
            return False
        return not any((features / f"{image}.npz").is_file() for image in Photos.under(self.root).paths)

    def photos(self) -> Photos:
        """The `folder_photos`, and any others that the tables name by their paths, or hold."""
        return self._photos

    @cached_property
    def _photos(self) -> Photos:
        try:
            others = self._about_the_tables["other_photos"]
        except UserError:  # A trained model also looks for photos where its table is gone.
            others = {}
        paths = {image: Path(path) for image, path in others.items()}
        if any(path.parent == embedded_folder() and not path.is_file() for path in paths.values()):
            self.read()  # Which unpacks them again.
        return Photos({**self.folder_photos.paths, **paths})

    @cached_property
    def folder_photos(self) -> Photos:
        """The photos at any depth under `photo_folder`."""
        return Photos.under(self.photo_folder)

    def regions(self) -> RegionStore:
        return open_features(self._feature_paths(), self.detector, self.folder_photos)

    def identities(self, image_ids: Sequence[str], reads_photos: bool = True) -> dict[str, Identity]:
        """By their photos, whatever the model reads. An image that has none is known by its features."""
        return self._identities(image_ids, self.photos())

    def _identities(self, image_ids: Sequence[str], photos: Photos) -> dict[str, Identity]:
        known = self._known_identities
        new = [image for image in image_ids if image not in known]
        known |= photos.identities([image for image in new if image in photos.paths])
        if without_photo := [image for image in new if image not in known]:
            store = self.regions()
            for image in without_photo:
                known[image] = Identity.without_photo(image, store.read([image])[0].features.tobytes())
        return {image: known[image] for image in image_ids}

    @cached_property
    def _known_identities(self) -> dict[str, Identity]:
        return {}

    def originals(self, image_ids: Sequence[str]) -> dict[str, str]:
        if self.reading.as_stored:
            return super().originals(image_ids)
        first: dict[str, str] = {}
        return {
            image: first.setdefault(photo.pixels, image) for image, photo in self.identities(sorted(image_ids)).items()
        }

    @cached_property
    def image_ids(self) -> list[str]:
        """Of the photos, or else of the features."""
        return list(self.regions().image_ids if self._has_only_features else self.folder_photos.paths)

    @property
    def _has_only_features(self) -> bool:
        return not self.folder_photos.paths and self.has_features

    @property
    def has_features(self) -> bool:
        return bool(self._feature_paths())

    def finder(self) -> ImageFinder:
        """A new finder of the images that the tables name."""
        files = None if self._has_only_features else self.folder_photos.paths
        return ImageFinder(self.image_ids, self.photo_folder, files)

    def read(self) -> tuple[OwnQuestions, Photos]:
        """All questions and their problems, from the tables themselves, and the photos that they may be on."""
        finder = self.finder()

        def draw(image_ids: list[str]) -> dict[str, str]:
            return draw_splits(self._identities(image_ids, Photos(finder.files)), self.reading, self.trained_on)

        read = read_own_questions(self.table_splits, self.columns, finder, self.reading, draw)
        read.notices += self._unread_files
        return read, Photos(finder.files)

    @cached_property
    def answer_files(self) -> list[Path]:
        """Those that hold the answers of tables without."""
        return list(filter(None, (answers_file(table, self.columns) for table in self.table_splits)))

    @cached_property
    def _unread_files(self) -> list[str]:
        """A notice of any other tables in a folder that was searched."""
        unread = [] if self.tables else unread_tables(self.root, [*self.table_splits, *self.answer_files])
        advice = "To read one, name it in the option `table`, or in layout.answers_file if it has only answers."
        return [f"These files of {self.root} are not read: {join_names(unread)}. {advice}"] if unread else []

    @cached_property
    def _cache(self) -> Path:
        """The folder that holds what `read` gives. Its errors are raised."""

        def build(folder: Path) -> None:
            read, photos = self.read()
            if read.errors:
                raise UserError(first_problems(read.errors, "`mmf-dpt check` lists them all."))
            write_table(folder / "table.arrow", ALL_SPLITS_SCHEMA, read.rows)
            others = {image: str(path) for image, path in photos.paths.items() if image not in self.folder_photos.paths}
            about = {"notices": read.notices, "other_photos": others, "has_own_splits": read.has_own_splits}
            (folder / "about.json").write_text(json.dumps(about))

        files = [file_stamps([*self.table_splits, *self.answer_files]), self._unread_files]
        tables = [files, list(self.table_splits.values()), asdict(self.columns)]
        images = self.regions().key if self._has_only_features else PhotoStore(self.folder_photos).key
        splits = [asdict(self.reading), digest(sorted(self.trained_on.photos))]
        return cached_folder("own_questions", [FORMAT_VERSION, tables, digest(self.image_ids), images, splits], build)

    @cached_property
    def _about_the_tables(self) -> dict[str, Any]:
        return json.loads((self._cache / "about.json").read_bytes())

    @property
    def has_own_splits(self) -> bool:
        """Whether the tables say which split each question is in."""
        return self._about_the_tables["has_own_splits"]

    @cached_property
    def _all_splits(self) -> MappedTable:
        """All questions. The tables' notices are shown."""
        for line in self._about_the_tables["notices"]:
            notice_once(line)
        return MappedTable(self._cache / "table.arrow")

    @cached_property
    def split_sizes(self) -> Counter[str]:
        """How many questions each of the tables' splits has."""
        return Counter(self._all_splits.arrow["split"].to_pylist())

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other. Only val may be empty."""
        return question_table(["custom", self._all_splits.key, list(splits)], lambda: self._rows(splits))

    def all_questions(self) -> list[Row]:
        """Of every split."""
        return self._all_splits.arrow.to_pylist()

    def other_columns(self, splits: Sequence[str]) -> dict[str, dict[str, str]]:
        """By question id, the short texts in its row, by the names of their columns."""
        return {row["id"]: json.loads(row["others"]) for row in self._rows(splits)}

    def _rows(self, splits: Sequence[str]) -> Iterator[Row]:
        table = self._all_splits.arrow
        for split in splits:
            meant = splits_meant(split, self.split_sizes)
            if not meant and split != "val":
                raise self._no_split_error(split)
            yield from table.filter(pc.is_in(table["split"], pa.array(meant, pa.string()))).to_pylist()

    def _no_split_error(self, split: str) -> UserError:
        table = self._all_splits.arrow
        if table["answer"].null_count == len(table):
            columns = join_names(json.loads(table["others"][0].as_py()), 30)
            advice = f"No row has an answer. If one of the columns {columns} has them, name it in `columns.answer`."
        elif len(pc.unique(table["image_id"])) == 1:
            advice = "All questions are on one image, so none can be set aside to score the model on."
        elif self.reading.split_by == "none":
            advice = "It is not the table that the model trained on, so all its rows are the test split."
        elif not self.has_own_splits and split == "test":
            advice = "The model of init_from trained on every image. Give the table new photos."
        elif not self.has_own_splits:
            advice = "Its few different photos all drew val or test. Add photos, or a column `split`."
        else:
            advice = (
                f"Its splits are {join_names(self.split_sizes)}. Name those in the option `splits`, or set "
                "`columns.split` to null, which holds out a part of the images."
            )
        return UserError(f"{join_names(map(str, self.table_splits))} has no {split} rows. {advice}")

    def unused_splits(self, splits: Sequence[str]) -> dict[str, int]:
        """The sizes of the tables' splits that none of `splits` means."""
        used = {meant for split in splits for meant in splits_meant(split, self.split_sizes)}
        return {split: size for split, size in self.split_sizes.items() if split not in used}
