"""Feature files of any published format, streamed into the region store."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from mmf_dpt.console import track
from mmf_dpt.data.images.features import databases, gqa_objects, mmf_npy, npz, tsv, vinvl
from mmf_dpt.data.images.features.reading import FeatureFolder, Reader, report_read_errors
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import Regions, RegionStore, region_store
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import file_stamps

# The first pattern that a file's name matches decides. None marks a companion file, read along with another.
READERS: dict[str, Reader | None] = {
    gqa_objects.INFO: gqa_objects.read,
    "gqa_objects_*.h5": None,
    "data.mdb": databases.read,
    "*.lmdb": databases.read,
    "*_info.npy": None,
    "*.npy": mmf_npy.read,
    "*.npz": npz.read,
    "*.pt": vinvl.read_tensors,
    "*predictions.tsv": None,
    "*label.tsv": None,
    "*hw.tsv": None,
    vinvl.QUESTION_FILES: None,
    "*_vocab.txt": None,
    "*.tsv": tsv.read,
    "*.tsv.[0-9]*": tsv.read,
}

# The size of a store is estimated from about so many files, or so many entries of a database.
SAMPLE_SIZE = 32

# The bytes that one character of base64 stands for.
BYTES_PER_BASE64_CHARACTER = 3 / 4


@dataclass(frozen=True)
class _FeatureFile:
    """A file that matches a pattern of `READERS`. A companion file has no reader."""

    path: Path
    reader: Reader | None


def has_features(place: Path) -> bool:
    """Whether there is a feature file at or under `place`."""
    return any(file.reader for file in _find_files(place))


def is_feature_file(path: Path) -> bool:
    """Whether the file's name is that of a format with a reader."""
    return _reader_for(path) is not None


def open_features(places: Sequence[Path], detector: str | None, photos: Photos) -> RegionStore:
    """The store of all feature files at or under `places`.

    `detector` replaces the one that their format implies. `photos` give the sizes that some formats lack.
    """
    files = [file for place in places for file in _find_files(place)]
    inputs = [file.path for file in files]
    for place in places:
        inputs += _companions_beside(place)

    def read() -> Iterator[Regions]:
        return track(_read_images(files, detector, photos), "Building the region store", None)

    return region_store([file_stamps(inputs), detector, len(photos.paths)], read)


def read_features(path: Path, detector: str | None, photos: Photos) -> Iterator[Regions]:
    """The images of one feature file, past the store and the cache."""
    return _read_images(list(_find_files(path)), detector, photos)


def _read_images(files: Sequence[_FeatureFile], detector: str | None, photos: Photos) -> Iterator[Regions]:
    parents = {file.path.parent for file in files}
    folders = {parent: FeatureFolder(parent, photos) for parent in parents}
    for file in files:
        if file.reader is None:
            continue
        with report_read_errors(file.path):
            for image in file.reader(file.path, folders[file.path.parent]):
                yield replace(image, detector=detector) if detector else image


def estimate_store_bytes(places: Sequence[Path]) -> int:
    """An estimate of the size of the store for `places`.

    Files that may be compressed are sampled. The others hold float32, which the store halves.
    """
    total = 0.0
    one_image_files: dict[Reader, list[Path]] = {npz.read: [], mmf_npy.read: []}
    for place in places:
        for file in _find_files(place):
            if file.reader in one_image_files:
                one_image_files[file.reader].append(file.path)
            elif file.reader is databases.read:
                total += databases.count_images(file.path) * _mean_image_bytes(databases.read, [file.path])
            elif file.reader is tsv.read:
                total += file.path.stat().st_size / 2 * BYTES_PER_BASE64_CHARACTER
            elif file.reader or file.path.suffix == ".h5":
                total += file.path.stat().st_size / 2
    for reader, paths in one_image_files.items():
        step = len(paths) // SAMPLE_SIZE + 1
        total += len(paths) * _mean_image_bytes(reader, paths[::step])
    return round(total)


def _mean_image_bytes(reader: Reader, paths: Sequence[Path]) -> float:
    """The mean size in the store, with float16 features and float32 boxes, of the first images of each file."""
    sizes = []
    for path in paths:
        folder = FeatureFolder(path.parent, Photos({}))
        with report_read_errors(path):
            for image in islice(reader(path, folder), SAMPLE_SIZE):
                sizes.append(2 * image.features.size + 4 * image.boxes.size)
    return sum(sizes) / max(len(sizes), 1)


def _find_files(place: Path, recursive: bool = True) -> Iterator[_FeatureFile]:
    """The feature file `place`, or the feature files and companion files in the folder `place`, in sorted order."""
    if place.is_file():
        reader = _reader_for(place)
        if reader is None:
            raise UserError(f"{place} is no feature file: a .tsv, .pt, .npz, .npy, an LMDB or {gqa_objects.INFO}.")
        yield _FeatureFile(place, reader)
        return
    for folder, subfolders, names in os.walk(place, followlinks=True):
        subfolders[:] = sorted(subfolders) if recursive else []
        for name in sorted(names):
            if name.startswith("."):  # macOS leaves a "._" file beside each one that it archives.
                continue
            if pattern := _matching_pattern(name):
                yield _FeatureFile(Path(folder, name), READERS[pattern])


def _companions_beside(place: Path) -> list[Path]:
    """The companion files beside one feature file or database. Any other folder holds its companions itself."""
    if not place.is_file() and place.suffix != ".lmdb":
        return []
    neighbours = _find_files(place.parent, recursive=False)
    return [file.path for file in neighbours if file.reader is None]


def _reader_for(path: Path) -> Reader | None:
    pattern = _matching_pattern(path.name)
    return READERS[pattern] if pattern else None


def _matching_pattern(name: str) -> str | None:
    """The first pattern of `READERS` that a file's name matches."""
    for pattern in READERS:
        if fnmatchcase(name, pattern):
            return pattern
    return None
