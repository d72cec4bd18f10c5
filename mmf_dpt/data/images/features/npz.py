"""One npz file for each image, under LXMERT's field names, UNITER's, or those of `mmf-dpt extract`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.data.images.features.reading import VOCABULARIES, Folder, require_fields
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import BOTTOM_UP, Regions
from mmf_dpt.errors import UserError

# Of the files that `write` makes.
FORMAT_VERSION = 1

# UNITER reads the regions above this confidence, but at least 10 and at most 100.
UNITER_CONFIDENCE, UNITER_FEWEST, UNITER_MOST = 0.2, 10, 100


def read(path: Path, folder: Folder) -> Iterator[Regions]:
    with path.open("rb") as file, np.load(file) as npz:
        # UNITER's class scores are as large as its features, and are not needed.
        record = {field: npz[field] for field in npz if field != "soft_labels"}
    if "format_version" in record:
        yield _from_ours(path, record)
    else:
        yield (from_uniter if "norm_bb" in record else from_lxmert)(image_id(path.stem), record, folder)


def write(path: Path, image: Regions, checksum: int) -> None:
    """The file appears whole. `checksum` is its photo's."""
    about = {"image_id": image.image_id, "img_w": image.width, "img_h": image.height, "detector": image.detector}
    fields: dict[str, Any] = {
        "features": image.features,
        "boxes": image.boxes,
        "tags": np.array(image.tags, str),
        **about,
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (partial := path.with_name(f".{path.name}.partial")).open("wb") as file:
            np.savez(file, **fields, checksum=checksum, format_version=FORMAT_VERSION)
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _from_ours(path: Path, record: Mapping[str, Any]) -> Regions:
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {record['format_version']}, which needs a newer mmf-dpt.")
    image, width, height, tags, detector = (
        record[field].tolist() for field in ("image_id", "img_w", "img_h", "tags", "detector")
    )
    return Regions(image, record["features"], record["boxes"], width, height, tags, detector=detector)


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
