"""One npz file for each image, under LXMERT's field names or UNITER's."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.data.features.reading import VOCABULARIES, Folder, require_fields
from mmf_dpt.data.photos import image_id
from mmf_dpt.data.regions import BOTTOM_UP, Regions

# UNITER reads the regions above this confidence, but at least 10 and at most 100.
UNITER_CONFIDENCE, UNITER_FEWEST, UNITER_MOST = 0.2, 10, 100


def read(path: Path, folder: Folder) -> Iterator[Regions]:
    with path.open("rb") as file, np.load(file) as npz:
        # UNITER's class scores are as large as its features, and are not needed.
        record = {field: npz[field] for field in npz if field != "soft_labels"}
    yield (from_uniter if "norm_bb" in record else from_lxmert)(image_id(path.stem), record, folder)


def from_lxmert(image: str, record: Mapping[str, Any], folder: Folder) -> Regions:
    require_fields(record, "features", "boxes", "img_w", "img_h")
    tags, attributes = (folder.names(field, record[field]) if field in record else [] for field in VOCABULARIES)
    width, height = (int(np.asarray(record[side]).item()) for side in ("img_w", "img_h"))
    return Regions(image, record["features"], record["boxes"], width, height, tags, attributes, BOTTOM_UP)


def from_uniter(image: str, record: Mapping[str, Any], folder: Folder) -> Regions:
    require_fields(record, "features", "norm_bb", "conf")
    kept = slice(np.clip((record["conf"] > UNITER_CONFIDENCE).sum(), UNITER_FEWEST, UNITER_MOST))
    boxes = folder.in_pixels(image, record["norm_bb"][kept])
    return Regions(image, record["features"][kept], *boxes, detector=BOTTOM_UP)
