"""A frozen image tower's states, computed once for each photo and memory-mapped.

A tower has a folder in the cache, named by its weights and its size. A photo has a file there, named by its pixels.
So new photos cost only their own time, a moved one costs none, and a changed one is noticed.
"""

import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from tokenize import TokenError

import numpy as np
import torch
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.console import ProgressBar, notice_once
from mmf_dpt.data.images.photos import Photos, PhotoStore, read_photo
from mmf_dpt.data.images.regions import PATCHES, Regions, RegionStore
from mmf_dpt.files.atomic import atomic_file
from mmf_dpt.files.cache import cached_folder, digest
from mmf_dpt.sequences import batched

FORMAT_VERSION = 2
PHOTOS_IN_A_BATCH = 8


class TowerCache:
    """The `tower`'s states for `photos`, by image id. `require` computes those that are missing, on `device`.

    It does so under autocast to `dtype`, if that is given.
    """

    def __init__(
        self, tower: ImageTower, photos: Photos, device: torch.device, dtype: torch.dtype | None = None
    ) -> None:
        self.tower = tower
        self.photos = photos
        self.device = device
        self.dtype = dtype
        precision = [str(dtype)] if dtype else []
        self.folder = cached_folder("towers", [FORMAT_VERSION, tower.key, *precision], lambda _: None)
        self.key = digest([self.folder.name, PhotoStore(photos).key])  # Changes when the tower or the photos do.
        self._pixels: dict[str, str] = {}
        self._whole: set[Path] = set()  # The files that have been checked.

    def require(self, image_ids: Iterable[str], source: object) -> None:
        """Make these images ready to be read, or name those that `source` lacks."""
        image_ids = list(image_ids)
        self.photos.require(image_ids, source)
        identities = self.photos.identities(image_ids)
        self._pixels |= {image: identity.pixels for image, identity in identities.items()}
        waiting = [batch for batch in batched(image_ids, PHOTOS_IN_A_BATCH) if self._missing(batch)]
        if not waiting:
            return
        tower = copy(self.tower)  # Its network is freed with it.
        # The processes of a job share the work: each takes the batches that no other has, and then waits for the rest.
        with ProgressBar("Encoding photos", sum(len(batch) for batch in waiting)) as bar:
            for batch in waiting:
                with suppress(Timeout):
                    self._encode(tower, batch, timeout=0)
                bar.advance(len(batch))
        for batch in waiting:
            self._encode(tower, batch, timeout=-1)

    def read(self, image_ids: Sequence[str]) -> list[Regions]:
        """The states of images that were required. Their arrays are views of the mapped files."""
        images = []
        for image in image_ids:
            record = np.load(self._path(image), mmap_mode="r")
            width, height = record["size"][0].tolist()
            images.append(Regions(image, record["features"][0], record["boxes"][0], width, height))
        return images

    def _path(self, image: str) -> Path:
        return self.folder / f"{self._pixels[image]}.npy"

    def _missing(self, image_ids: Sequence[str]) -> list[str]:
        self._whole |= {path for path in set(map(self._path, image_ids)) - self._whole if _is_whole(path)}
        return [image for image in image_ids if self._path(image) not in self._whole]

    def _encode(self, tower: ImageTower, image_ids: Sequence[str], timeout: float) -> None:
        with FileLock(self._path(image_ids[0]).with_suffix(".lock"), timeout=timeout):
            if missing := self._missing(image_ids):
                photos = [read_photo(self.photos.paths[image]) for image in missing]
                with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None):
                    encoded = tower.encode(photos, self.device)
                for image, states in zip(missing, encoded, strict=True):
                    _write(self._path(image), states)


class PatchStore:
    """The patches in a tower's `cache`, read as GAP's grounder reads a `RegionStore`."""

    detector = PATCHES

    def __init__(self, cache: TowerCache) -> None:
        self.cache = cache
        self.key = cache.key

    @property
    def feature_size(self) -> int:
        return self.cache.tower.shape()[1]

    def require(self, image_ids: Iterable[str], source: object) -> None:
        self.cache.require(image_ids, source)

    def read(self, image_ids: Sequence[str]) -> list[Regions]:
        return [states.patches() for states in self.cache.read(image_ids)]


GrounderStore = RegionStore | PatchStore


def _write(path: Path, states: Regions) -> None:
    """One record of features, boxes, size and checksum."""
    fields = [("features", states.features.dtype, states.features.shape), ("boxes", np.float32, states.boxes.shape)]
    values = (states.features, states.boxes, (states.width, states.height), _checksum(states.features))
    record = np.array([values], [*fields, ("size", np.int64, 2), ("checksum", np.uint32)])
    with atomic_file(path) as partial, partial.open("wb") as file:
        np.save(file, record)


def _is_whole(path: Path) -> bool:
    """Whether the file is there as it was written. A damaged one is named."""
    if not path.is_file():
        return False
    with suppress(ValueError, EOFError, OSError, SyntaxError, TokenError):
        record = np.load(path, mmap_mode="r")
        if record["size"].all() and _checksum(record["features"][0]) == record["checksum"][0]:
            return True
    notice_once(f"The cache's {path} is damaged, and is made again.")
    return False


def _checksum(features: NDArray[np.generic]) -> int:
    return zlib.crc32(features.tobytes())
