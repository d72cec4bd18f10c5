"""Readers that stream feature files into the region store."""

import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import h5py
import numpy as np

from mmf_dpt.cache import file_stamps
from mmf_dpt.console import track
from mmf_dpt.data.regions import Regions, RegionStore, region_store
from mmf_dpt.errors import UserError, some

GQA_INFO = "gqa_objects_info.json"

# The npz field with each region's class, and the file that names the classes; in the order that a tag reads.
VOCABULARIES = {"attrs_id": "attributes_vocab.txt", "objects_id": "objects_vocab.txt"}

TITLE = "Building the region store"


def npz_files(folder: Path) -> list[Path]:
    # macOS leaves a "._" file beside each one that it archives.
    return sorted(path for path in folder.glob("*.npz") if not path.name.startswith("._"))


def npz_store(folder: Path) -> RegionStore:
    """One `<image id>.npz` for each image, under LXMERT's field names. A tag reads "attribute object"."""
    files = npz_files(folder)
    vocabularies = {field: folder / name for field, name in VOCABULARIES.items() if (folder / name).is_file()}

    def read() -> Iterator[Regions]:
        names = {field: _class_names(path) for field, path in vocabularies.items()}
        for path in track(files, TITLE, len(files)):
            yield _read_npz(path, names)

    return region_store(["npz", file_stamps([*files, *vocabularies.values()])], read)


def _class_names(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").rstrip().splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error}") from error
    if not all(line.strip() for line in lines):
        raise UserError(f"{path} has an empty line. Class ids count its lines, so each must name a class.")
    return [line.split(",")[0].strip() for line in lines]  # A line may list synonyms.


def _read_npz(path: Path, names: Mapping[str, list[str]]) -> Regions:
    try:
        with path.open("rb") as file, np.load(file) as npz:
            if missing := [field for field in ("features", "boxes", "img_w", "img_h") if field not in npz]:
                raise UserError(f"{path} lacks the fields {some(missing)}.")
            columns = [_look_up(npz[field], field, names, path) for field in VOCABULARIES if field in npz]
            tags = [" ".join(words) for words in zip(*columns, strict=True)]
            size = int(npz["img_w"].item()), int(npz["img_h"].item())
            return Regions(path.stem, npz["features"], npz["boxes"], *size, tags)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def _look_up(ids: Any, field: str, names: Mapping[str, list[str]], path: Path) -> list[str]:
    if field not in names:
        raise UserError(f"{path} has {field}, but {VOCABULARIES[field]}, which names them, is not in its folder.")
    if not all(0 <= index < len(names[field]) for index in ids):
        raise UserError(f"{path} has {field} outside the {len(names[field])} lines of {VOCABULARIES[field]}.")
    return [names[field][int(index)] for index in ids]


def gqa_objects_store(folder: Path) -> RegionStore:
    """GQA's official HDF5 files. They pad each image to 100 regions, and hold no tags."""
    info = folder / GQA_INFO
    return region_store(
        ["gqa objects", file_stamps([info, *sorted(folder.glob("gqa_objects_*.h5"))])],
        lambda: _read_gqa_objects(info),
    )


def _read_gqa_objects(info: Path) -> Iterator[Regions]:
    path = info
    try:
        images = sorted(json.loads(info.read_bytes()).items(), key=lambda item: (item[1]["file"], item[1]["idx"]))
        files = {entry["file"]: info.with_name(f"gqa_objects_{entry['file']}.h5") for _, entry in images}
        if missing := [file.name for file in files.values() if not file.is_file()]:
            raise UserError(f"{info} refers to files that are not beside it: {some(missing)}.")
        for number, group in groupby(track(images, TITLE, len(images)), key=lambda item: item[1]["file"]):
            path = files[number]
            with h5py.File(path, "r", locking=False) as h5:
                features, boxes = h5["features"], h5["bboxes"]
                for image_id, entry in group:
                    real = entry["idx"], slice(entry["objectsNum"])
                    yield Regions(image_id, features[real], boxes[real], entry["width"], entry["height"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"Cannot read {path} as a part of GQA's object features: {error!r}") from error
