"""What a dataset's files must offer to be trained on and scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar, Protocol

from mmf_dpt.data.images.features import has_features, open_features, store_bytes
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import Regions, RegionStore
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import MappedTable


class ImageStore(Protocol):
    """Regions from a detector, or patches of photos."""

    @property
    def feature_size(self) -> int: ...

    @property
    def detector(self) -> str | None: ...

    @property
    def key(self) -> str:
        """Changes when the files do."""

    def read(self, image_ids: Sequence[str]) -> list[Regions]: ...

    def require(self, image_ids: Iterable[str], source: object) -> None:
        """Name the images that `source` lacks."""


class DataSource(Protocol):
    def require(self, splits: Sequence[str], images: str | None) -> None:
        """Say at once all that is missing to read these splits, with their "regions", "photos" or no images."""

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""

    def regions(self) -> RegionStore: ...

    def photos(self) -> Photos: ...

    def scene_graph_files(self, splits: Sequence[str]) -> list[Path]: ...


@dataclass(frozen=True)
class DatasetFolder:
    """A dataset in a folder, as its official archives unzip. `features` replace the folder's own."""

    root: Path
    features: Sequence[Path] = ()
    detector: str | None = None

    NAME: ClassVar[str]
    VARIABLE: ClassVar[str]
    FEATURE_FOLDERS: ClassVar[Sequence[str]]  # The first that holds any is read.
    PHOTO_FOLDERS: ClassVar[Sequence[str]]
    HINTS: ClassVar[dict[str, Sequence[str]]]  # Where "regions" and "photos" go, and where they come from.

    def __str__(self) -> str:
        return str(self.root)

    def require(self, splits: Sequence[str], images: str | None) -> None:
        lines = self._missing_questions(splits)
        if (images == "regions" and not self._feature_places()) or (images == "photos" and not self.photos().paths):
            what, origin = self.HINTS[images]
            lines += [f"  {what}", f"    {origin}"]
        if lines:
            ending = f"Nothing is downloaded unasked. If {self.NAME} is in another folder, name it in {self.VARIABLE}."
            raise UserError("\n".join([f"{self.NAME}'s files are missing from {self.root}:", *lines, ending]))

    def regions(self) -> RegionStore:
        return open_features(self._feature_places(), self.detector, self.photos())

    def region_bytes(self) -> int:
        return store_bytes(self._feature_places())

    def photos(self) -> Photos:
        return Photos.inside(self.root / folder for folder in self.PHOTO_FOLDERS)

    def scene_graph_files(self, splits: Sequence[str]) -> list[Path]:
        return []

    def _missing_questions(self, splits: Sequence[str]) -> list[str]:
        raise NotImplementedError

    def _feature_places(self) -> Sequence[Path]:
        for place in self.features:
            if not has_features(place):
                raise UserError(f"There are no feature files at {place}.")
        own = (self.root / folder for folder in self.FEATURE_FOLDERS)
        return self.features or list(islice(filter(has_features, own), 1))

    def _locate(self, name: str, *folders: str) -> Path:
        """Where a file is, of the top and `folders`; or where it should be."""
        places = [self.root / folder / name for folder in (".", *folders)]
        return next(filter(Path.exists, places), places[0])
