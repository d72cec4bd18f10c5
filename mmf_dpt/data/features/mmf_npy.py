"""MMF's features: `<name>.npy`, with the boxes and the image's size in `<name>_info.npy` or in the same file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.data.features.reading import Folder, naming, require_fields
from mmf_dpt.data.photos import image_id
from mmf_dpt.data.pickles import load_npy
from mmf_dpt.data.regions import MMF, Regions


def read(path: Path, _: Folder) -> Iterator[Regions]:
    record = load_npy(path)
    if not isinstance(record, dict):
        with naming(info := path.with_name(f"{path.stem}_info.npy")):
            record = {**load_npy(info), "features": record}
    yield from_record(image_id(path.stem), record)


def from_record(image: str, record: Mapping[str, Any]) -> Regions:
    """All rows count, as they do in MMF: its `num_boxes` is only how many passed the detector's threshold."""
    require_fields(record, "features", "bbox", "image_width", "image_height")
    size = int(record["image_width"]), int(record["image_height"])
    return Regions(image, np.asarray(record["features"]), np.asarray(record["bbox"]), *size, detector=MMF)
