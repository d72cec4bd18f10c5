"""Photos on disk: finding them by image id, and decoding them as a viewer shows them."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from mmf_dpt import limits
from mmf_dpt.data.images import dicom
from mmf_dpt.data.images.identity import Identity, identify
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.cache import digest, file_stamps

# A photo with one of these often lies beside its converted copy, which is then the one that is read.
ORIGINALS = (".heic", ".heif", ".avif", ".jfif", *dicom.SUFFIXES)
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", *ORIGINALS)

# The longest that ViLT and DETR let a scaled photo's longer side be, as a multiple of the shorter side's target.
LONGER_SIDE = 1333 / 800

# Pillow warns from half of our limit on.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
register_heif_opener()


def image_id(name: str) -> str:
    """The id that questions use for a file's stem or key: "COCO_val2014_000000000042" is "42"."""
    coco = re.fullmatch(r"coco_[a-z]+\d{4}_0*(\d+)", name, re.IGNORECASE)
    return coco[1] if coco else name


def is_named_as_a_photo(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def path_id(path: PurePath) -> str:
    """The image id of a path within a folder of images, without its suffix."""
    return (path.parent / image_id(path.name)).as_posix()


def to_upright_rgb(photo: Image.Image) -> Image.Image:
    """The photo in RGB as a viewer shows it: turned by its EXIF, on white if transparent, and in 8 bits."""
    photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith(("I", "F")):
        photo = Image.fromarray(_to_8_bits(np.asarray(photo), is_16_bit=photo.mode.startswith("I;16")))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")


def _to_8_bits(values: NDArray[np.number], is_16_bit: bool) -> NDArray[np.uint8]:
    """A scan's grey values. Their type seldom tells their range: 12 bits come as 16, and floats as anything.

    16-bit values lose as many low bits as the brightest needs. Other types are stretched from darkest to brightest.
    """
    if is_16_bit:
        extra_bits = max(int(values.max()).bit_length() - 8, 0)
        return (values.astype(np.uint16) >> extra_bits).astype(np.uint8)
    finite = values[np.isfinite(values)].astype(np.float64)
    darkest, brightest = (finite.min(), finite.max()) if finite.size else (0, 0)
    shares = (values.astype(np.float64) - darkest) / (brightest - darkest or 1)
    return (255 * np.nan_to_num(shares).clip(0, 1)).round().astype(np.uint8)


@contextmanager
def open_photo(file: Path | BinaryIO) -> Iterator[Image.Image]:
    """Open a photo without decoding it. Any error inside the block names the file."""
    path = file if isinstance(file, Path) else getattr(file, "name", "in memory")
    try:
        with dicom.read_dicom(file, path) if dicom.is_dicom(file) else Image.open(file) as photo:
            limits.require_within(limits.IMAGE_PIXELS, photo.width * photo.height, "pixels", path)
            yield photo
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} has more pixels than the limit of {limits.IMAGE_PIXELS:,}.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # Each decoder has its own.
        raise UserError(f"Cannot read the photo {path}: {error}") from error


def read_photo(file: Path | BinaryIO) -> Image.Image:
    """The decoded photo, upright and in RGB."""
    with open_photo(file) as photo:
        return to_upright_rgb(photo)


def _files_under(folder: Path) -> Iterator[Path]:
    """All files at any depth but hidden ones, such as those that macOS and notebooks leave."""
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = sorted(child for child in children if not child.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _is_an_original(path: Path) -> bool:
    return path.suffix.lower() in ORIGINALS


@dataclass(frozen=True)
class Photos:
    """The photos of a dataset."""

    paths: Mapping[str, Path]  # By image id.

    def __post_init__(self) -> None:
        for image, path in self.paths.items():
            if not limits.is_unicode(image):
                raise UserError(f"The name of {os.fsencode(path)!r} is not UTF-8. Rename the photo.")

    @classmethod
    def inside(cls, folders: Iterable[Path]) -> "Photos":
        """The photos that lie directly in `folders`."""
        paths = (path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir()))
        return cls({image_id(path.stem): path for path in paths if path.suffix.lower() in SUFFIXES})

    @classmethod
    def under(cls, folder: Path) -> "Photos":
        """The photos in `folder` at any depth. `birds/1.jpg` is the image "birds/1"."""
        paths: dict[str, Path] = {}
        photos = [path for path in _files_under(folder) if path.suffix.lower() in SUFFIXES]
        for path in sorted(photos, key=_is_an_original):
            image = path_id(path.relative_to(folder).with_suffix(""))
            other = paths.setdefault(image, path)
            if other != path and not _is_an_original(path):
                raise UserError(f"{other} and {path.name} would both be the image '{image}'. Rename one.")
        return cls(paths)

    def others(self, folder: Path) -> list[str]:
        """The files under `folder` that are none of these."""
        skipped = set(_files_under(folder)) - set(self.paths.values())
        return sorted(str(path.relative_to(folder)) for path in skipped)

    def require(self, image_ids: Iterable[str], source: object) -> None:
        """Name the images that `source` lacks."""
        if missing := [image for image in image_ids if image not in self.paths]:
            raise UserError(f"{source} has no photos of these images: {join_names(missing)}.")

    def identities(self, image_ids: Sequence[str]) -> dict[str, Identity]:
        """What each of these photos is known by."""
        paths = [self.paths[image] for image in image_ids]
        return dict(zip(image_ids, identify(paths, read_photo), strict=True))

    def faults(self, image_ids: Sequence[str]) -> list[str]:
        """A line for each of these photos that cannot be decoded."""
        return [identity.fault for identity in self.identities(image_ids).values() if identity.fault]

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
        """Name the images that `source` lacks, or that cannot be decoded. Unchanged photos are tried only once."""
        image_ids = list(image_ids)
        self.photos.require(image_ids, source)
        if faults := self.photos.faults(image_ids):
            raise UserError(join_names(faults))
