"""Photos on disk, and the same cut into patches for a backbone that reads pixels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mmf_dpt.cache import digest, file_stamps
from mmf_dpt.data.regions import Regions
from mmf_dpt.errors import UserError, some

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")

# ViLT's limit on the longer side, as a multiple of the shorter.
LONGER_SIDE = 1333 / 800


def image_id(name: str) -> str:
    """The id that questions use for a file's stem or key: "COCO_val2014_000000000042" is "42"."""
    coco = re.fullmatch(r"coco_[a-z]+\d{4}_0*(\d+)", name, re.IGNORECASE)
    return coco[1] if coco else name


@dataclass(frozen=True)
class Photos:
    paths: Mapping[str, Path]  # By image id.

    @classmethod
    def inside(cls, folders: Iterable[Path]) -> "Photos":
        paths = (path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir()))
        return cls({image_id(path.stem): path for path in paths if path.suffix.lower() in SUFFIXES})

    @contextmanager
    def open(self, image: str) -> Iterator[Image.Image]:
        try:
            with Image.open(self.paths[image]) as photo:
                yield photo
        except (OSError, Image.DecompressionBombError) as error:
            raise UserError(f"Cannot read the photo {self.paths[image]}: {error}") from error


@dataclass(frozen=True)
class PatchGrid:
    shorter_side: int
    patch_size: int

    def shape(self, width: int, height: int) -> tuple[int, int]:
        """The columns and rows of a photo that is scaled to ViLT's limits, in whole patches."""
        longest = int(LONGER_SIDE * self.shorter_side)
        scale = min(self.shorter_side / min(width, height), longest / max(width, height))
        columns, rows = (max(int(side * scale + 0.5) // self.patch_size, 1) for side in (width, height))
        return columns, rows

    def cut(self, image: str, photo: Image.Image) -> Regions:
        """Patches as regions, row by row: their pixels [R, 3 x side x side], and their boxes on the photo."""
        photo = ImageOps.exif_transpose(photo).convert("RGB")
        (columns, rows), side = self.shape(*photo.size), self.patch_size
        pixels = np.asarray(photo.resize((columns * side, rows * side), Image.Resampling.BICUBIC))
        patches = pixels.reshape(rows, side, columns, side, 3).transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1)
        row, column = np.divmod(np.arange(rows * columns), columns)
        boxes = np.stack([column, row, column + 1, row + 1], axis=1) * np.tile(
            np.divide(photo.size, (columns, rows)), 2
        )
        return Regions(image, patches, boxes, *photo.size)


class WholePhoto(PatchGrid):
    """One patch: the photo, squeezed into a square."""

    def shape(self, width: int, height: int) -> tuple[int, int]:
        return 1, 1


class PatchStore:
    """Offers what a `RegionStore` does. Photos are decoded as they are read: their patches are ten times their size."""

    detector = None

    def __init__(self, photos: Photos, grid: PatchGrid) -> None:
        self.photos, self.grid = photos, grid
        self.feature_size = 3 * grid.patch_size**2

    @cached_property
    def key(self) -> str:
        return digest(file_stamps(self.photos.paths.values()))

    def read(self, image_ids: Sequence[str]) -> list[Regions]:
        found = {}
        for image in set(image_ids):
            with self.photos.open(image) as photo:
                found[image] = self.grid.cut(image, photo)
        return [found[image] for image in image_ids]

    def require(self, image_ids: Iterable[str], source: object) -> None:
        if missing := [image for image in image_ids if image not in self.photos.paths]:
            raise UserError(f"{source} has no photos of these images: {some(missing)}.")
