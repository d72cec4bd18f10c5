"""Datasets as MMF's zoo lays them out under its `datasets/` folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from mmf_dpt.data.datasets.imdb import read_imdb
from mmf_dpt.data.datasets.source import DatasetFolder, Hint
from mmf_dpt.data.images.features import has_features
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.files.cache import file_stamps
from mmf_dpt.files.tables import MappedTable, Row

FROM_THE_ZOO = "env.download_datasets=true lets MMF download them"


class Zoo(DatasetFolder):
    """A dataset from MMF's zoo. A split is what fills the blank of `IMDB_PATTERN`, or one of the `ALIASES` for that."""

    VARIABLE = "MMF_DATA_DIR, as the folder above datasets/"
    IMDB_PATTERN: ClassVar[str]
    ALIASES: ClassVar[dict[str, str]] = {}

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""
        files = [self._imdb_path(split) for split in splits]

        def read() -> Iterator[Row]:
            for file in files:
                for row in read_imdb(file):
                    yield self._adjust_row(row)

        return question_table([self.NAME, file_stamps(files)], read)

    def _adjust_row(self, row: Row) -> Row:
        """An imdb's row, with any change that this dataset needs."""
        return row

    def _imdb_path(self, split: str) -> Path:
        name = self.ALIASES.get(split, split)
        return self.root / self.IMDB_PATTERN.format(name)

    def _missing_questions_hint(self, splits: Sequence[str]) -> Hint | None:
        paths = [self._imdb_path(split) for split in splits]
        if missing := [str(path.relative_to(self.root)) for path in paths if not path.is_file()]:
            return Hint(", ".join(missing), FROM_THE_ZOO)
        return None

    def _default_feature_paths(self) -> list[Path]:
        """All of `FEATURE_FOLDERS` that hold features, and not only the first."""
        paths = [self.root / folder for folder in self.FEATURE_FOLDERS]
        return [path for path in paths if has_features(path)]


class ZooVqa2(Zoo):
    """VQA v2 from the zoo, with the zoo's COCO."""

    NAME = "The zoo's VQA v2"
    IMDB_PATTERN = "vqa2/defaults/annotations/imdb_{}.npy"
    ALIASES: ClassVar = {"train": "train2014", "val": "val2014", "test": "test2015"}
    FEATURE_FOLDERS = ("coco/defaults/features/trainval2014.lmdb", "coco/defaults/features/test2015.lmdb")
    PHOTO_FOLDERS = tuple(f"coco/defaults/images/{name}" for name in ALIASES.values())
    REGIONS_HINT = Hint(FEATURE_FOLDERS[0], FROM_THE_ZOO)
    PHOTOS_HINT = Hint(PHOTO_FOLDERS[0], FROM_THE_ZOO)


class ZooVizWiz(Zoo):
    """VizWiz from the zoo, in its 2019 version."""

    NAME = "The zoo's VizWiz"
    IMDB_PATTERN = "vizwiz/v2019/annotations/imdb_vizwiz_{}.npy"
    FEATURE_FOLDERS = ("vizwiz/v2019/features/detectron.lmdb",)
    PHOTO_FOLDERS = tuple(f"vizwiz/v2019/images/{name}" for name in (".", "train", "val", "test"))
    REGIONS_HINT = Hint(FEATURE_FOLDERS[0], FROM_THE_ZOO)
    PHOTOS_HINT = Hint("vizwiz/v2019/images/", "are not in the zoo: unzip VizWiz's own there")

    def _adjust_row(self, row: Row) -> Row:
        """The row with its photo's name as its id. Each photo has one question, and the leaderboard names it so."""
        return {**row, "id": f"{row['image_id']}.jpg"}


class ZooGqa(Zoo):
    """GQA from the zoo. A split without a suffix is the balanced one."""

    NAME = "The zoo's GQA"
    IMDB_PATTERN = "gqa/defaults/annotations/{}_questions.npy"
    ALIASES: ClassVar = {name: f"{name}_balanced" for name in ("train", "val", "testdev", "test")}
    FEATURE_FOLDERS = ("gqa/defaults/features/gqa.lmdb",)
    PHOTO_FOLDERS = ("gqa/defaults/images",)
    REGIONS_HINT = Hint(FEATURE_FOLDERS[0], FROM_THE_ZOO)
    PHOTOS_HINT = Hint("gqa/defaults/images/", "are not in the zoo: unzip GQA's own there")

    def _adjust_row(self, row: Row) -> Row:
        """The row without `answers`, where the imdb repeats GQA's one answer ten times."""
        return {**row, "answers": None}
