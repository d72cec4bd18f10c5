"""`mmf-dpt extract`: a file of features for each photo of a folder."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from torch import Tensor

from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.data.images.features import npz
from mmf_dpt.data.images.photos import Photos, to_upright_rgb
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.sequences import batched

PHOTOS_DECODED_TOGETHER = 32
DECODING_THREADS = 4


@dataclass(frozen=True)
class _ScaledPhoto:
    """A photo that is ready for the extractor."""

    image_id: str
    size: tuple[int, int]  # Its width and height before scaling.
    pixels: Tensor  # [3, height, width], scaled.


def extract_folder(images: Path, features: Path, extractor: Extractor, batch_size: int) -> None:
    """Write an npz file into `features` for each photo under `images`.

    Photos that are done, and have not changed since, are skipped. One that cannot be read does not stop the rest.
    """
    photos = Photos.under(images)
    if not photos.paths:
        raise UserError(f"There are no photos in {images}.")
    if other_files := photos.others(images):
        notice(f"These are not read as photos: {join_names(other_files)}.")
    if existing_files := sorted(features.rglob("[!.]*.npz")):
        _recorded_checksum(existing_files[0], extractor)  # This rejects a folder that another extractor has filled.

    checksums = {image_id: npz.photo_checksum(path) for image_id, path in photos.paths.items()}
    files = {image_id: features / f"{image_id}.npz" for image_id in photos.paths}
    pending = [
        image_id for image_id, file in files.items() if _recorded_checksum(file, extractor) != checksums[image_id]
    ]
    skipped_count = len(files) - len(pending)

    errors: list[str] = []
    with ProgressBar("Extracting", len(files), skipped_count) as bar:
        scaled_photos = _decode_photos(photos, pending, extractor, errors)
        for batch in _batches_by_shape(scaled_photos, batch_size):
            image_ids = [photo.image_id for photo in batch]
            sizes = [photo.size for photo in batch]
            pixels = [photo.pixels for photo in batch]
            for regions in extractor.extract(image_ids, sizes, pixels):
                npz.write(files[regions.image_id], regions, checksums[regions.image_id])
            bar.advance(len(batch))

    extracted_count = len(pending) - len(errors)
    notice(f"Extracted {extracted_count:,} photos into {features}; {skipped_count:,} were there already.")
    if errors:
        raise UserError(f"{len(errors):,} photos have no features. {join_names(errors, 3)}")


def _recorded_checksum(file: Path, extractor: Extractor) -> int | None:
    """The checksum of the photo that `file` was made from, or None if `file` is missing or damaged.

    Another extractor's file is an error, so that it is never replaced.
    """
    try:
        with np.load(file) as record:
            detector = str(record.get("detector", "another program"))
            checksum = record.get("checksum")
    except (OSError, ValueError, EOFError, BadZipFile):
        return None
    if detector != extractor.name:
        raise UserError(f"{file} was made by {detector}, and not by {extractor.name}. Name another folder.")
    return int(checksum)


def _decode_photos(
    photos: Photos, image_ids: list[str], extractor: Extractor, errors: list[str]
) -> Iterator[_ScaledPhoto]:
    """The photos, decoded and scaled in threads. One that cannot be read adds its message to `errors` instead."""

    def decode(image_id: str) -> _ScaledPhoto | None:
        try:
            with photos.open(image_id) as photo:
                upright = to_upright_rgb(photo)
                return _ScaledPhoto(image_id, upright.size, extractor.preprocess(upright))
        except UserError as error:
            errors.append(str(error))
            return None

    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        for chunk in batched(image_ids, PHOTOS_DECODED_TOGETHER):
            yield from filter(None, pool.map(decode, chunk))


def _batches_by_shape(photos: Iterable[_ScaledPhoto], batch_size: int) -> Iterator[list[_ScaledPhoto]]:
    """Batches in which all photos have one shape. Those that are not full come last."""
    open_batches = defaultdict(list)
    for photo in photos:
        shape = photo.pixels.shape
        open_batches[shape].append(photo)
        if len(open_batches[shape]) == batch_size:
            yield open_batches.pop(shape)
    yield from open_batches.values()
