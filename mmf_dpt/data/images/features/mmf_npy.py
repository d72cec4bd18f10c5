"""MMF's features: `<name>.npy`, with the boxes and the image's size in `<name>_info.npy` or in the same file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.data.images.features.reading import Folder, naming, require_fields
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import MMF, Regions
from mmf_dpt.files.pickles import load_npy


def read(path: Path, folder: Folder) -> Iterator[Regions]:
    record = load_npy(path)
    if not isinstance(record, dict):
        with naming(info := path.with_name(f"{path.stem}_info.npy")):
            record = {**load_npy(info), "features": record}
    yield from_record(image_id(path.stem), record, folder)


def from_record(image: str, record: Mapping[str, Any], folder: Folder) -> Regions:
    """All rows count, as they do in MMF: its `num_boxes` is only how many passed the detector's threshold."""
    require_fields(record, "features", "bbox", "image_width", "image_height")
    size = int(record["image_width"]), int(record["image_height"])
    features, boxes = np.asarray(record["features"]), np.asarray(record["bbox"])
    return Regions(image, features, boxes, *size, _tags(record, folder), detector=MMF)


def _tags(record: Mapping[str, Any], folder: Folder) -> list[str]:
    """None without the classes' names. `cls_prob` shows if a background class comes first, and `objects` does not."""
    names, chances = folder.vocabularies.get("objects_id"), record.get("cls_prob")
    if not names:
        return []
    if chances is not None and np.shape(chances)[1] - len(names) not in (0, 1):
        raise ValueError(f"it has {np.shape(chances)[1]} classes, and objects_vocab.txt has {len(names)}")
    classes = record.get("objects") if chances is None else np.asarray(chances)[:, -len(names) :].argmax(1)
    return [] if classes is None else folder.names("objects_id", classes)
