"""What a caller may give as an image: a photo, a file of features, or an id from the run's dataset."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmf_dpt import limits
from mmf_dpt.data.datasets.catalog import open_source
from mmf_dpt.data.datasets.easy_vqa import PIXELS, pixel_regions
from mmf_dpt.data.images.features import is_feature_file, open_features
from mmf_dpt.data.images.photos import Photos, image_id, open_photo, to_upright_rgb
from mmf_dpt.data.images.regions import Regions, RegionStore
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.training.checkpoints import require_same_features

AnyImage = str | PathLike[str] | Image.Image


class ImageReader:
    def __init__(self, dataset: tuple[str, dict[str, Any]] | None) -> None:
        self._source = open_source(*dataset) if dataset else None
        self._renamed = dataset[1]["detector"] if dataset else None
        self._extractor = cache(Extractor.named)

    @cached_property
    def _photos(self) -> Photos:
        return self._source.photos() if self._source else Photos({})

    @cached_property
    def _store(self) -> RegionStore | None:
        with suppress(UserError):  # The dataset may have moved.
            return self._source.regions() if self._source else None
        return None

    def photo(self, image: AnyImage) -> Image.Image | None:
        """Upright. None for a feature file, and for an id without a photo."""
        if isinstance(image, Image.Image):
            limits.require_within(limits.IMAGE_PIXELS, image.width * image.height, "pixels", "The image")
            return to_upright_rgb(image)
        if (path := _file(image) or self._photos.paths.get(str(image))) is None or is_feature_file(path):
            return None
        with open_photo(path) as photo:
            return to_upright_rgb(photo)

    def require_photo(self, image: AnyImage) -> Image.Image:
        if (photo := self.photo(image)) is None:
            raise UserError(f"The model reads photos, and '{image}' is neither one nor the id of one in its dataset.")
        return photo

    def regions(self, image: AnyImage, feature_size: int, detector: str | None) -> Regions:
        """Rounded as the region store has them. A `feature_size` of 0, or no `detector`, takes any."""
        regions = self._read(image, detector)
        if feature_size:
            given = {"feature_size": regions.features.shape[1], "detector": regions.detector}
            require_same_features({"feature_size": feature_size, "detector": detector or regions.detector}, given)
        return replace(regions, features=regions.features.astype(np.float16))

    def _read(self, image: AnyImage, detector: str | None) -> Regions:
        path = None if isinstance(image, Image.Image) else _file(image)
        if path and is_feature_file(path):
            store = open_features([path], self._renamed, self._photos)
            if len(store.image_ids) > 1:
                raise UserError(f"{path} holds {len(store.image_ids):,} images. Give a file of one.")
            return store.read(store.image_ids)[0]
        extractor = self._extractor(detector)
        if (path or isinstance(image, Image.Image)) and (extractor or detector == PIXELS):
            photo = self.require_photo(image)
            if extractor:
                return extractor.extract([""], [photo.size], [extractor.scaled(photo)])[0]
            return pixel_regions("", photo)
        return self._stored(image, path, detector)

    def _stored(self, image: AnyImage, path: Path | None, detector: str | None) -> Regions:
        """A photo of the dataset's own stands for its id."""
        name = image_id(path.stem) if path else str(image)
        own = self._photos.paths.get(name)
        if isinstance(image, Image.Image) or (path and not (own and own.samefile(path))):
            raise UserError(
                f"The model reads features of {f'the detector {detector!r}' if detector else 'another detector'}, "
                "which cannot be made here from a photo. Give a file of such features, or an image's id."
            )
        if self._store is None or name not in self._store:
            where = f" nor an image of {self._source}" if self._source else ""
            raise UserError(f"'{image}' is not a file{where}.")
        return self._store.read([name])[0]


def _file(image: str | PathLike[str]) -> Path | None:
    with suppress(OSError):  # An id may be too long for a path.
        return path if (path := Path(image).expanduser()).is_file() else None
    return None
