"""Photos on disk: finding them by image id, and decoding them as a viewer shows them."""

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
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.cache import digest, file_stamps

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")

# The longest that ViLT and DETR let a scaled photo's longer side be, as a multiple of the shorter side's target.
LONGER_SIDE = 1333 / 800

# Pillow warns from half of our limit on.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def image_id(name: str) -> str:
    """The id that questions use for a file's stem or key: "COCO_val2014_000000000042" is "42"."""
    coco = re.fullmatch(r"coco_[a-z]+\d{4}_0*(\d+)", name, re.IGNORECASE)
    return coco[1] if coco else name


def path_id(path: PurePath) -> str:
    """The image id of a path within a folder of images, without its suffix."""
    return (path.parent / image_id(path.name)).as_posix()


def to_upright_rgb(photo: Image.Image) -> Image.Image:
    """The photo in RGB as a viewer shows it: turned by its EXIF, on white if transparent, with 16 bits scaled."""
    photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith("I"):
        photo = Image.fromarray((np.asarray(photo) >> 8).clip(0, 255).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")


@contextmanager
def open_photo(path: Path) -> Iterator[Image.Image]:
    """Open a photo without decoding it. Any error inside the block names the file."""
    try:
        with Image.open(path) as photo:
            limits.require_within(limits.IMAGE_PIXELS, photo.width * photo.height, "pixels", path)
            yield photo
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} has more pixels than the limit of {limits.IMAGE_PIXELS:,}.") from error
    except OSError as error:
        raise UserError(f"Cannot read the photo {path}: {error}") from error


def read_photo(path: Path) -> Image.Image:
    """The decoded photo, upright and in RGB."""
    with open_photo(path) as photo:
        return to_upright_rgb(photo)


def _files_under(folder: Path) -> Iterator[Path]:
    """All files at any depth but hidden ones, such as those that macOS and notebooks leave."""
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = sorted(child for child in children if not child.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


@dataclass(frozen=True)
class Photos:
    """The photos of a dataset."""

    paths: Mapping[str, Path]  # By image id.

    @classmethod
    def inside(cls, folders: Iterable[Path]) -> "Photos":
        """The photos that lie directly in `folders`."""
        paths = (path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir()))
        return cls({image_id(path.stem): path for path in paths if path.suffix.lower() in SUFFIXES})

    @classmethod
    def under(cls, folder: Path) -> "Photos":
        """The photos in `folder` at any depth. `birds/1.jpg` is the image "birds/1"."""
        paths: dict[str, Path] = {}
        for path in _files_under(folder):
            if path.suffix.lower() in SUFFIXES:
                image = path_id(path.relative_to(folder).with_suffix(""))
                if image in paths:
                    raise UserError(f"{paths[image]} and {path.name} would both be the image '{image}'. Rename one.")
                paths[image] = path
        return cls(paths)

    def others(self, folder: Path) -> list[str]:
        """The files under `folder` that are none of these."""
        skipped = set(_files_under(folder)) - set(self.paths.values())
        return sorted(str(path.relative_to(folder)) for path in skipped)

    def open(self, image: str) -> AbstractContextManager[Image.Image]:
        return open_photo(self.paths[image])


class PhotoStore:
    """Photos by image id, decoded as they are read."""

    def __init__(self, photos: Photos) -> None:
        self.photos = photos

    @cached_property
    def key(self) -> str:
        """Changes when the files do."""
        return digest(file_stamps(self.photos.paths.values()))

    def read(self, image_ids: Sequence[str]) -> list[Image.Image]:
        return [read_photo(self.photos.paths[image]) for image in image_ids]

    def require(self, image_ids: Iterable[str], source: object) -> None:
        """Name the images that `source` lacks."""
        if missing := [image for image in image_ids if image not in self.photos.paths]:
            raise UserError(f"{source} has no photos of these images: {join_names(missing)}.")
