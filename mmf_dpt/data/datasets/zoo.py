"""Datasets as MMF's zoo lays them out under its `datasets/` folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from mmf_dpt.data.datasets.imdb import read_imdb
from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.data.images.features import has_features
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.files.cache import file_stamps
from mmf_dpt.files.tables import MappedTable, Row

FROM_THE_ZOO = "env.download_datasets=true lets MMF download them"


class Zoo(DatasetFolder):
    """A split is an imdb's name without what `IMDBS` puts around it, or one of the `ALIASES` of those."""

    VARIABLE = "MMF_DATA_DIR, as the folder above datasets/"
    IMDBS: ClassVar[str]
    ALIASES: ClassVar[dict[str, str]] = {}

    def questions(self, splits: Sequence[str]) -> MappedTable:
        files = list(map(self._imdb, splits))
        key = [self.NAME, file_stamps(files)]
        return question_table(key, lambda: (self._row(row) for file in files for row in read_imdb(file)))

    def _row(self, row: Row) -> Row:
        return row

    def _imdb(self, split: str) -> Path:
        return self.root / self.IMDBS.format(self.ALIASES.get(split, split))

    def _missing_questions(self, splits: Sequence[str]) -> list[str]:
        absent = [str(path.relative_to(self.root)) for path in map(self._imdb, splits) if not path.is_file()]
        return [f"  {', '.join(absent)}", f"    {FROM_THE_ZOO}"] if absent else []

    def _feature_places(self) -> Sequence[Path]:
        own = [self.root / folder for folder in self.FEATURE_FOLDERS]
        return super()._feature_places() if self.features else list(filter(has_features, own))


class ZooVqa2(Zoo):
    NAME, IMDBS = "The zoo's VQA v2", "vqa2/defaults/annotations/imdb_{}.npy"
    ALIASES: ClassVar = {"train": "train2014", "val": "val2014", "test": "test2015"}
    FEATURE_FOLDERS = tuple(f"coco/defaults/features/{name}.lmdb" for name in ("trainval2014", "test2015"))
    PHOTO_FOLDERS = tuple(f"coco/defaults/images/{name}" for name in ALIASES.values())
    HINTS: ClassVar = {"regions": [FEATURE_FOLDERS[0], FROM_THE_ZOO], "photos": [PHOTO_FOLDERS[0], FROM_THE_ZOO]}


class ZooVizWiz(Zoo):
    NAME, IMDBS = "The zoo's VizWiz", "vizwiz/v2019/annotations/imdb_vizwiz_{}.npy"
    FEATURE_FOLDERS = ("vizwiz/v2019/features/detectron.lmdb",)
    PHOTO_FOLDERS = tuple(f"vizwiz/v2019/images/{name}" for name in (".", "train", "val", "test"))
    HINTS: ClassVar = {
        "regions": [FEATURE_FOLDERS[0], FROM_THE_ZOO],
        "photos": ["vizwiz/v2019/images/", "are not in the zoo: unzip VizWiz's own there"],
    }

    def _row(self, row: Row) -> Row:
        """Each photo has one question, and the leaderboard names that by the photo."""
        return {**row, "id": f"{row['image_id']}.jpg"}


class ZooGqa(Zoo):
    NAME, IMDBS = "The zoo's GQA", "gqa/defaults/annotations/{}_questions.npy"
    ALIASES: ClassVar = {name: f"{name}_balanced" for name in ("train", "val", "testdev", "test")}
    FEATURE_FOLDERS, PHOTO_FOLDERS = ("gqa/defaults/features/gqa.lmdb",), ("gqa/defaults/images",)
    HINTS: ClassVar = {
        "regions": [FEATURE_FOLDERS[0], FROM_THE_ZOO],
        "photos": ["gqa/defaults/images/", "are not in the zoo: unzip GQA's own there"],
    }

    def _row(self, row: Row) -> Row:
        """The imdb repeats GQA's one answer ten times."""
        return {**row, "answers": None}
