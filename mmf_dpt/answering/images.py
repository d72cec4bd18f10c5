"""What a caller may give as an image: a photo, a file of features, or an id from the run's dataset."""

import io
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from mmf_dpt.data.datasets.catalog import DATASETS, open_saved_source
from mmf_dpt.data.datasets.easy_vqa import PIXELS, pixel_regions
from mmf_dpt.data.images.features import is_feature_file, read_features
from mmf_dpt.data.images.photos import Photos, image_id, read_photo
from mmf_dpt.data.images.regions import Regions, RegionStore
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.model.batch import AnyImage
from mmf_dpt.model.pipeline import load_photo

CHANNELS = (1, 3, 4)

Item = TypeVar("Item")

# Also a photo's bytes, its open file, or its pixels.
GivenImage = AnyImage | bytes | BinaryIO | NDArray[Any] | Tensor


class ImageReader:
    """Finds the photo or the regions that a caller means. Ids are those of the dataset in `run_config`."""

    def __init__(self, run_config: Mapping[str, Any] | None = None, extractor_copy: Path | None = None) -> None:
        self._source = None
        self._renamed_detector = None
        if run_config and run_config["datasets"] in DATASETS:
            self._source = open_saved_source(run_config)
            self._renamed_detector = run_config["dataset_config"][run_config["datasets"]]["detector"]
        self._extractor = cache(partial(Extractor.from_name, copy=extractor_copy))

    @cached_property
    def _photos(self) -> Photos:
        return self._source.photos() if self._source else Photos({})

    @cached_property
    def _store(self) -> RegionStore | None:
        with suppress(UserError):  # The dataset may have moved.
            return self._source.regions() if self._source else None
        return None

    def find_photo(self, image: AnyImage) -> Image.Image | Path | None:
        """The photo or its file. None for regions, for a feature file, and for an id without a photo."""
        if isinstance(image, Regions):
            return None
        if isinstance(image, Image.Image):
            return image
        path = _existing_file(image) or self._photos.paths.get(str(image))
        return None if path is None or is_feature_file(path) else path

    def photo_of(self, image_id: str) -> Path:
        """The dataset's own photo, whatever file of that name the working directory has."""
        self._photos.require([image_id], self._source)
        return self._photos.paths[image_id]

    def require_photo(self, image: AnyImage) -> Image.Image | Path:
        photo = self.find_photo(image)
        if photo is None:
            name = image.image_id if isinstance(image, Regions) else image
            raise UserError(f"The model reads photos, and '{name}' is neither one nor the id of one in its dataset.")
        return photo

    def regions(self, image: AnyImage, detector: str | None, device: torch.device | None = None) -> Regions:
        """The image's regions. A photo gets those of `detector`, if that is one that runs here."""
        if isinstance(image, Regions):
            return image
        path = None if isinstance(image, Image.Image) else _existing_file(image)
        if path and is_feature_file(path):
            return self._read_feature_file(path)
        if path or isinstance(image, Image.Image):
            if extractor := self._extractor(detector, device=device):
                photo = load_photo(path or image)
                return extractor.extract([""], [photo.size], [extractor.preprocess(photo)])[0]
            if detector == PIXELS:
                return pixel_regions("", load_photo(path or image))
            if not (path and self._is_in_dataset(path)):
                maker = f"the detector {detector!r}" if detector else "another detector"
                raise UserError(
                    f"The model reads features of {maker}, which cannot be made here from a photo. "
                    "Give a file of such features, or an image's id."
                )
        name = image_id(path.stem) if path else str(image)
        if self._store is None or name not in self._store:
            where = f" nor an image of {self._source}" if self._source else ""
            raise UserError(f"'{image}' is not a file{where}.")
        return self._store.read([name])[0]

    def _read_feature_file(self, path: Path) -> Regions:
        images = list(islice(read_features(path, self._renamed_detector, self._photos), 2))
        if len(images) != 1:
            raise UserError(f"{path} holds {'several' if images else 'no'} images. Give a file of one.")
        return images[0]

    def _is_in_dataset(self, photo: Path) -> bool:
        """Whether `photo` is one of the dataset's own, and so stands for its id."""
        listed = self._photos.paths.get(image_id(photo.stem))
        return listed is not None and listed.samefile(photo)


def as_list_if_a_column(given: Item) -> Item:
    """A column of pandas, NumPy, Arrow or `datasets` as a list. An array of pixels is none."""
    if hasattr(given, "to_pylist"):
        return given.to_pylist()
    is_single = isinstance(given, str | bytes | bytearray | memoryview | Mapping) or getattr(given, "ndim", 1) != 1
    is_column = hasattr(given, "__len__") and hasattr(given, "__getitem__") and not isinstance(given, Tensor)
    is_numbers = isinstance(given, np.ndarray) and given.dtype.kind not in "OUS"
    return cast(Item, list(cast(Any, given))) if is_column and not (is_single or is_numbers) else given


def as_image(given: object) -> AnyImage:
    """A photo's bytes, open file, array or tensor as a PIL image. A path, an id or `Regions` stay as they are."""
    if isinstance(given, str | PathLike | Image.Image | Regions):
        return given
    if isinstance(given, Mapping) and given.keys() == {
        "bytes",
        "path",
    }:  # As `datasets` has one that it has not decoded.
        return as_image(given["bytes"] or given["path"])
    if isinstance(given, bytes | bytearray | memoryview):
        return read_photo(io.BytesIO(given))
    if hasattr(given, "read"):
        return read_photo(cast(BinaryIO, given))
    if isinstance(given, Tensor):
        return _from_pixels((given.float() if given.is_floating_point() else given).numpy(force=True))
    if isinstance(given, np.ndarray):
        return _from_pixels(given)
    raise UserError(
        "An image is a path, an id, bytes, an open file, a PIL image, an array, a tensor or Regions, "
        f"and not {type(given).__name__}."
    )


def _from_pixels(pixels: NDArray[Any]) -> Image.Image:
    """From grey, RGB or RGBA values with the channels last or first: whole numbers to 255, or floats to 1."""
    shape = list(pixels.shape)
    if pixels.ndim == 3 and shape[2] not in CHANNELS and shape[0] in CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if not (pixels.size and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS))):
        raise UserError(f"An image's array is [height, width], with 1, 3 or 4 channels last or first, and not {shape}.")
    brightest = 1 if pixels.dtype.kind in "fb" else 255
    if pixels.dtype.kind not in "fbiu" or not (pixels.min() >= 0 and pixels.max() <= brightest):
        raise UserError(
            "An image's array holds whole numbers from 0 to 255, or floats from 0 to 1. Do not normalize it."
        )
    values = (pixels.astype(np.float32) * (255 / brightest)).round().astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def _existing_file(image: str | PathLike[str]) -> Path | None:
    path = Path(image).expanduser()
    with suppress(OSError):  # An id may be too long for a path.
        return path if path.is_file() else None
    return None
