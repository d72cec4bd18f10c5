"""Feature files of any published format, streamed into the region store."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from mmf_dpt.cache import file_stamps
from mmf_dpt.console import track
from mmf_dpt.data.features import databases, gqa_objects, mmf_npy, npz, tsv, vinvl
from mmf_dpt.data.features.reading import Folder, Reader, naming
from mmf_dpt.data.photos import Photos
from mmf_dpt.data.regions import Regions, RegionStore, region_store
from mmf_dpt.errors import UserError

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


def has_features(place: Path) -> bool:
    return any(reader for _, reader in _find(place))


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
