"""Photos on disk, and the same cut into patches for a backbone that reads pixels."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageOps

from mmf_dpt import limits
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.cache import digest, file_stamps

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")

# ViLT's limit on the longer side, as a multiple of the shorter.
LONGER_SIDE = 1333 / 800

# Pillow warns from half of our limit on.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def image_id(name: str) -> str:
    """The id that questions use for a file's stem or key: "COCO_val2014_000000000042" is "42"."""
    coco = re.fullmatch(r"coco_[a-z]+\d{4}_0*(\d+)", name, re.IGNORECASE)
    return coco[1] if coco else name


def path_id(path: PurePath) -> str:
    """The same for a path within a folder of images, without its suffix."""
    return (path.parent / image_id(path.name)).as_posix()


def to_upright_rgb(photo: Image.Image) -> Image.Image:
    """In RGB as a viewer shows it: turned by its EXIF, on white where it is transparent, and with 16 bits scaled."""
    photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith("I"):
        photo = Image.fromarray((np.asarray(photo) >> 8).clip(0, 255).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")


@contextmanager
def open_photo(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as photo:
            limits.require_within(limits.IMAGE_PIXELS, photo.width * photo.height, "pixels", path)
            yield photo
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} has more pixels than the limit of {limits.IMAGE_PIXELS:,}.") from error
    except OSError as error:
        raise UserError(f"Cannot read the photo {path}: {error}") from error


def _files_under(folder: Path) -> Iterator[Path]:
    """Without hidden ones, such as those that macOS and notebooks leave."""
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = sorted(child for child in children if not child.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


@dataclass(frozen=True)
class Photos:
    paths: Mapping[str, Path]  # By image id.

    @classmethod
    def inside(cls, folders: Iterable[Path]) -> "Photos":
        paths = (path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir()))
        return cls({image_id(path.stem): path for path in paths if path.suffix.lower() in SUFFIXES})

    @classmethod
    def under(cls, folder: Path) -> "Photos":
        """At any depth. `birds/1.jpg` is the image "birds/1"."""
        paths: dict[str, Path] = {}
        for path in _files_under(folder):
            if path.suffix.lower() in SUFFIXES:
                image = path_id(path.relative_to(folder).with_suffix(""))
                if (other := paths.setdefault(image, path)) != path:
                    raise UserError(f"{other} and {path.name} would both be the image '{image}'. Rename one.")
        return cls(paths)

    def others(self, folder: Path) -> list[str]:
        """The files under `folder` that are none of these."""
        return sorted(str(path.relative_to(folder)) for path in {*_files_under(folder)} - {*self.paths.values()})

    def open(self, image: str) -> AbstractContextManager[Image.Image]:
        return open_photo(self.paths[image])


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
        photo = to_upright_rgb(photo)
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
            raise UserError(f"{source} has no photos of these images: {join_names(missing)}.")
