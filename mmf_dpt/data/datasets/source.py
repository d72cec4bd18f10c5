"""What a dataset's files must offer to be trained on and scored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from mmf_dpt.data.images.features import estimate_store_bytes, has_features, open_features
from mmf_dpt.data.images.identity import Identity
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import RegionStore
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import MappedTable


class DataSource(ABC):
    """A dataset's questions and images."""

    @abstractmethod
    def require(self, splits: Sequence[str], images: str | None) -> None:
        """Raise one error for all that is missing to read these splits, with their "regions", "photos" or no images."""

    @abstractmethod
    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""

    @abstractmethod
    def regions(self) -> RegionStore:
        """The store of the images' region features."""

    @abstractmethod
    def photos(self) -> Photos:
        """The photo files, by image id."""

    def identities(self, image_ids: Sequence[str], reads_photos: bool) -> dict[str, Identity]:
        """What each image is known by. A benchmark's photos are decoded only for a model that reads them."""
        if reads_photos:
            photos = self.photos()
            photos.require(image_ids, self)
            return photos.identities(image_ids)
        return {image: Identity.without_photo(image, f"{type(self).__name__} {image}".encode()) for image in image_ids}

    def originals(self, image_ids: Sequence[str]) -> dict[str, str]:
        """For each of these images, the first of them that is the same photo. A benchmark has no copies."""
        return {image: image for image in image_ids}

    def scene_graph_files(self, splits: Sequence[str]) -> list[Path]:
        """The splits' scene graph files. Most datasets have none."""
        return []


@dataclass(frozen=True)
class Hint:
    """What a user is told about missing files: where they go, and where they come from."""

    location: str
    origin: str

    def lines(self) -> list[str]:
        """Its two indented lines in an error message."""
        return [f"  {self.location}", f"    {self.origin}"]


@dataclass(frozen=True)
class DatasetFolder(DataSource):
    """A dataset in a folder, as its official archives unzip. `features` replace the folder's own."""

    root: Path
    features: Sequence[Path] = ()
    detector: str | None = None

    NAME: ClassVar[str]
    VARIABLE: ClassVar[str]  # The environment variable that names `root`.
    FEATURE_FOLDERS: ClassVar[Sequence[str]]  # The first that holds any features is read.
    PHOTO_FOLDERS: ClassVar[Sequence[str]]
    REGIONS_HINT: ClassVar[Hint]
    PHOTOS_HINT: ClassVar[Hint]

    def __str__(self) -> str:
        return str(self.root)

    def require(self, splits: Sequence[str], images: str | None) -> None:
        """Raise one error for all that is missing to read these splits, with their "regions", "photos" or no images."""
        lines = []
        if hint := self._missing_questions_hint(splits):
            lines += hint.lines()
        if images == "regions" and not self._feature_paths():
            lines += self.REGIONS_HINT.lines()
        if images == "photos" and not self.photos().paths:
            lines += self.PHOTOS_HINT.lines()
        if lines:
            heading = f"{self.NAME}'s files are missing from {self.root}:"
            ending = f"Nothing is downloaded unasked. If {self.NAME} is in another folder, name it in {self.VARIABLE}."
            raise UserError("\n".join([heading, *lines, ending]))

    def regions(self) -> RegionStore:
        """The store of the images' region features, which is built on first use."""
        return open_features(self._feature_paths(), self.detector, self.photos())

    def region_bytes(self) -> int:
        """An estimate of that store's size on disk."""
        return estimate_store_bytes(self._feature_paths())

    def photos(self) -> Photos:
        """The photos in all `PHOTO_FOLDERS`."""
        return Photos.inside(self.root / folder for folder in self.PHOTO_FOLDERS)

    def _missing_questions_hint(self, splits: Sequence[str]) -> Hint | None:
        """The hint for the splits' question files that are missing, or None if all are here."""
        raise NotImplementedError

    def _feature_paths(self) -> Sequence[Path]:
        """The files and folders that features are read from."""
        for path in self.features:
            if not has_features(path):
                raise UserError(f"There are no feature files at {path}.")
        return self.features or self._default_feature_paths()

    def _default_feature_paths(self) -> list[Path]:
        """The first of `FEATURE_FOLDERS` that holds features, if any does."""
        for folder in self.FEATURE_FOLDERS:
            if has_features(self.root / folder):
                return [self.root / folder]
        return []

    def _locate(self, name: str, *folders: str) -> Path:
        """A file's path at the top or in one of `folders`. If it is in none, the path that it would have at the top."""
        for folder in (".", *folders):
            path = self.root / folder / name
            if path.exists():
                return path
        return self.root / name
