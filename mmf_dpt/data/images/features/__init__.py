"""Feature files of any published format, streamed into the region store."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from mmf_dpt.console import track
from mmf_dpt.data.images.features import databases, gqa_objects, mmf_npy, npz, tsv, vinvl
from mmf_dpt.data.images.features.reading import Folder, Reader, naming
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import Regions, RegionStore, region_store
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import file_stamps

# The first pattern that a file's name matches decides. None marks a file that is read along with another.
READERS: dict[str, Reader | None] = {
    gqa_objects.INFO: gqa_objects.read,
    "gqa_objects_*.h5": None,
    "data.mdb": databases.read,
    "*.lmdb": databases.read,
    "*_info.npy": None,
    "*.npy": mmf_npy.read,
    "*.npz": npz.read,
    "*.pt": vinvl.read_tensors,
    **dict.fromkeys(["*predictions.tsv", "*label.tsv", "*hw.tsv", vinvl.QUESTION_FILES, "*_vocab.txt"]),
    "*.tsv": tsv.read,
    "*.tsv.[0-9]*": tsv.read,
}

SAMPLE = 32
BASE64_SHARE = 3 / 4


def has_features(place: Path) -> bool:
    return any(reader for _, reader in _find(place))


def is_feature_file(path: Path) -> bool:
    return READERS.get(_pattern(path)) is not None


def open_features(places: Sequence[Path], detector: str | None, photos: Photos) -> RegionStore:
    """The store of all feature files at or under `places`.

    `detector` replaces the one that their format implies. `photos` give the sizes that some formats lack.
    """
    files = [found for place in places for found in _find(place)]
    single = [place for place in places if place.is_file() or place.suffix == ".lmdb"]
    beside = [path for place in single for path, reader in _find(place.parent, False) if not reader]

    def read() -> Iterator[Regions]:
        folders = {parent: Folder(parent, photos) for parent in {path.parent for path, _ in files}}
        for path, reader in files:
            if reader:
                with naming(path):
                    for image in reader(path, folders[path.parent]):
                        yield replace(image, detector=detector) if detector else image

    key = [file_stamps([*(path for path, _ in files), *beside]), detector, len(photos.paths)]
    return region_store(key, lambda: track(read(), "Building the region store", None))


def store_bytes(places: Sequence[Path]) -> int:
    """About the size of their store. Files that may be compressed are sampled; the others hold float32."""
    total, photos = 0.0, Photos({})
    single: dict[Reader, list[Path]] = {npz.read: [], mmf_npy.read: []}
    for path, reader in (found for place in places for found in _find(place)):
        if reader in single:
            single[reader].append(path)
        elif reader is databases.read:
            total += databases.count(path) * _mean_bytes(reader, [path], photos)
        elif reader or path.suffix == ".h5":
            total += path.stat().st_size / 2 * (BASE64_SHARE if reader is tsv.read else 1)
    for reader, paths in single.items():
        total += len(paths) * _mean_bytes(reader, paths[:: len(paths) // SAMPLE + 1], photos)
    return round(total)


def _mean_bytes(reader: Reader, paths: Sequence[Path], photos: Photos) -> float:
    sizes = []
    for path in paths:
        with naming(path):
            images = islice(reader(path, Folder(path.parent, photos)), SAMPLE)
            sizes += [2 * image.features.size + 4 * image.boxes.size for image in images]
    return sum(sizes) / max(len(sizes), 1)


def _find(place: Path, deep: bool = True) -> Iterator[tuple[Path, Reader | None]]:
    if place.is_file():
        if not (reader := READERS.get(_pattern(place))):
            raise UserError(f"{place} is no feature file: a .tsv, .pt, .npz, .npy, an LMDB or {gqa_objects.INFO}.")
        yield place, reader
    for folder, children, names in os.walk(place, followlinks=True):
        children[:] = sorted(children) if deep else []
        # macOS leaves a "._" file beside each one that it archives.
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from ((path, READERS[pattern]) for path in paths if (pattern := _pattern(path)))


def _pattern(path: Path) -> str:
    return next((pattern for pattern in READERS if fnmatchcase(path.name, pattern)), "")
