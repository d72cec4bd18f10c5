"""`mmf-dpt extract`: a file of features for each photo of a folder."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from torch import Tensor

from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.data.images.features import npz
from mmf_dpt.data.images.photos import Photos, to_upright_rgb
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.extraction.extractors import Extractor

PHOTOS_DECODED_TOGETHER = 32

# An image's id, its size, and its scaled pixels.
Scaled = tuple[str, tuple[int, int], Tensor]


def extract_folder(images: Path, features: Path, extractor: Extractor, batch_size: int) -> None:
    """Photos that are done, and have not changed since, are skipped. One that cannot be read does not stop the rest."""
    if not (photos := Photos.under(images)).paths:
        raise UserError(f"There are no photos in {images}.")
    if others := photos.others(images):
        notice(f"These are not read as photos: {join_names(others)}.")
    for other in sorted(features.rglob("[!.]*.npz"))[:1]:
        _checksum_in(other, extractor)
    checksums = {image: _checksum(path) for image, path in photos.paths.items()}
    files = {image: features / f"{image}.npz" for image in photos.paths}
    waiting = [image for image, file in files.items() if _checksum_in(file, extractor) != checksums[image]]
    faults: list[str] = []
    with ProgressBar("Extracting", len(files), len(files) - len(waiting)) as bar:
        for batch in _batches(_decoded(photos, waiting, extractor, faults), batch_size):
            for regions in extractor.extract(*zip(*batch, strict=True)):
                npz.write(files[regions.image_id], regions, checksums[regions.image_id])
            bar.advance(len(batch))
    done = len(waiting) - len(faults)
    notice(f"Extracted {done:,} photos into {features}; {len(files) - len(waiting):,} were there already.")
    if faults:
        raise UserError(f"{len(faults):,} photos have no features. {join_names(faults, 3)}")


def _checksum(path: Path) -> int:
    with suppress(OSError):  # Opening it as a photo will say why.
        return zlib.crc32(path.read_bytes())
    return -1


def _checksum_in(file: Path, extractor: Extractor) -> int | None:
    """Of the photo that `file` was made from. Another extractor's file is never replaced."""
    try:
        with np.load(file) as record:
            maker, checksum = str(record.get("detector", "another program")), record.get("checksum")
    except (OSError, ValueError, EOFError, BadZipFile):
        return None
    if maker != extractor.name:
        raise UserError(f"{file} was made by {maker}, and not by {extractor.name}. Name another folder.")
    return int(checksum)


def _decoded(photos: Photos, images: list[str], extractor: Extractor, faults: list[str]) -> Iterator[Scaled]:
    def decode(image: str) -> Scaled | None:
        try:
            with photos.open(image) as photo:
                return image, (whole := to_upright_rgb(photo)).size, extractor.scaled(whole)
        except UserError as error:
            faults.append(str(error))
            return None

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(images), PHOTOS_DECODED_TOGETHER):
            yield from filter(None, pool.map(decode, images[start : start + PHOTOS_DECODED_TOGETHER]))


def _batches(photos: Iterable[Scaled], size: int) -> Iterator[list[Scaled]]:
    """Each of one shape."""
    waiting = defaultdict(list)
    for photo in photos:
        waiting[shape := photo[2].shape].append(photo)
        if len(waiting[shape]) == size:
            yield waiting.pop(shape)
    yield from waiting.values()
