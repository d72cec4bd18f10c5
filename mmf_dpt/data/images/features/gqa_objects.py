"""GQA's official HDF5 files. They pad each image to 100 regions, and hold no tags."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import h5py

from mmf_dpt.data.images.features.reading import Folder, naming
from mmf_dpt.data.images.regions import GQA_OBJECTS, Regions
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.json_files import members

INFO = "gqa_objects_info.json"


def read(info: Path, _: Folder) -> Iterator[Regions]:
    images = sorted(members(info), key=lambda item: (item[1]["file"], item[1]["idx"]))
    files = {entry["file"]: info.with_name(f"gqa_objects_{entry['file']}.h5") for _, entry in images}
    if missing := [file.name for file in files.values() if not file.is_file()]:
        raise UserError(f"{info} refers to files that are not beside it: {join_names(missing)}.")
    for number, group in groupby(images, key=lambda item: item[1]["file"]):
        entries = [(image, e["idx"], e["objectsNum"], (int(e["width"]), int(e["height"]))) for image, e in group]
        with naming(files[number]), h5py.File(files[number], "r", locking=False) as h5:
            features, boxes = h5["features"], h5["bboxes"]
            for image, row, count, size in entries:
                yield Regions(image, features[row, :count], boxes[row, :count], *size, detector=GQA_OBJECTS)
