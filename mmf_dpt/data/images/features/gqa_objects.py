"""GQA's official HDF5 files. They pad each image to 100 regions, and hold no tags."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from mmf_dpt.data.images.features.reading import FeatureFolder, report_read_errors
from mmf_dpt.data.images.regions import GQA_OBJECTS, Regions
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.json_files import stream_members

INFO = "gqa_objects_info.json"


@dataclass(frozen=True)
class _ImageEntry:
    """An image's row in its HDF5 file, its number of regions without the padding, and its size."""

    image_id: str
    row: int
    count: int
    width: int
    height: int


def read(info: Path, _: FeatureFolder) -> Iterator[Regions]:
    """The images that the file `info` lists, in the order in which the HDF5 files beside it hold them."""
    records = sorted(stream_members(info), key=_storage_order)
    records_by_file = defaultdict(list)
    for image_id, record in records:
        records_by_file[record["file"]].append((image_id, record))

    paths = {number: info.with_name(f"gqa_objects_{number}.h5") for number in records_by_file}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        raise UserError(f"{info} refers to files that are not beside it: {join_names(missing)}.")
    for number, path in paths.items():
        entries = [_to_entry(image_id, record) for image_id, record in records_by_file[number]]
        yield from _read_hdf5(path, entries)


def _storage_order(member: tuple[str, dict[str, Any]]) -> tuple[int, int]:
    _, record = member
    return record["file"], record["idx"]


def _to_entry(image_id: str, record: dict[str, Any]) -> _ImageEntry:
    return _ImageEntry(image_id, record["idx"], record["objectsNum"], int(record["width"]), int(record["height"]))


def _read_hdf5(path: Path, entries: list[_ImageEntry]) -> Iterator[Regions]:
    with report_read_errors(path), h5py.File(path, "r", locking=False) as file:
        all_features = file["features"]
        all_boxes = file["bboxes"]
        for entry in entries:
            features = all_features[entry.row, : entry.count]
            boxes = all_boxes[entry.row, : entry.count]
            yield Regions(entry.image_id, features, boxes, entry.width, entry.height, detector=GQA_OBJECTS)
