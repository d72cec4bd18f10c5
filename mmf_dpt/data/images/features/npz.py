"""One npz file for each image, under LXMERT's field names, UNITER's, or those of `mmf-dpt extract`."""

import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.data.images.features.reading import FeatureFolder, report_read_errors, require_fields, to_pixel_boxes
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import BOTTOM_UP, Regions
from mmf_dpt.errors import UserError, file_errors
from mmf_dpt.files.atomic import atomic_file

# The version of the files that `write` makes.
FORMAT_VERSION = 1

# UNITER reads the regions above this confidence, but at least 10 and at most 100.
UNITER_CONFIDENCE = 0.2
UNITER_MIN_REGIONS = 10
UNITER_MAX_REGIONS = 100


def read(path: Path, folder: FeatureFolder) -> Iterator[Regions]:
    """The one image of an npz file, whose fields tell its format."""
    with path.open("rb") as file, np.load(file) as npz:
        # UNITER's class scores are as large as its features, and are not needed.
        record = {field: npz[field] for field in npz if field != "soft_labels"}
    if "format_version" in record:
        yield _from_extracted(path, record)
    elif "norm_bb" in record:
        yield from_uniter(image_id(path.stem), record, folder)
    else:
        yield from_lxmert(image_id(path.stem), record, folder)


def write(path: Path, image: Regions, checksum: int) -> None:
    """Write an image atomically, in the format of `mmf-dpt extract`. `checksum` is its photo's."""
    fields: dict[str, Any] = {
        "features": image.features,
        "boxes": image.boxes,
        "tags": np.array(image.tags, str),
        "image_id": image.image_id,
        "img_w": image.width,
        "img_h": image.height,
        "detector": image.detector,
        "checksum": checksum,
        "format_version": FORMAT_VERSION,
    }
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as partial, partial.open("wb") as file:
        np.savez(file, **fields)


def photo_checksum(path: Path) -> int:
    """The CRC-32 of a file, or -1 if it cannot be read. Opening it as a photo will then say why."""
    try:
        return zlib.crc32(path.read_bytes())
    except OSError:
        return -1


def is_of_another_photo(path: Path, photo: Path) -> bool:
    """Whether `write` made the file from other content than `photo` has now. Other programs' files do not tell."""
    with report_read_errors(path), path.open("rb") as file, np.load(file) as record:
        return "format_version" in record and int(record["checksum"]) != photo_checksum(photo)


def _from_extracted(path: Path, record: Mapping[str, Any]) -> Regions:
    """The regions in a record that `write` made."""
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {record['format_version']}, which needs a newer mmf-dpt.")
    return Regions(
        image_id=record["image_id"].tolist(),
        width=record["img_w"].tolist(),
        height=record["img_h"].tolist(),
        tags=record["tags"].tolist(),
        detector=record["detector"].tolist(),
        features=record["features"],
        boxes=record["boxes"],
    )


def from_lxmert(image: str, record: Mapping[str, Any], folder: FeatureFolder) -> Regions:
    """The regions in a record with LXMERT's fields. Its boxes are in pixels, and its class ids are optional."""
    require_fields(record, "features", "boxes", "img_w", "img_h")
    tags = folder.class_names("objects_id", record["objects_id"]) if "objects_id" in record else []
    attributes = folder.class_names("attrs_id", record["attrs_id"]) if "attrs_id" in record else []
    width = int(np.asarray(record["img_w"]).item())
    height = int(np.asarray(record["img_h"]).item())
    return Regions(image, record["features"], record["boxes"], width, height, tags, attributes, BOTTOM_UP)


def from_uniter(image: str, record: Mapping[str, Any], folder: FeatureFolder) -> Regions:
    """The regions that UNITER would read from one of its records. Its boxes are shares of the image."""
    require_fields(record, "features", "norm_bb", "conf")
    confident_count = np.count_nonzero(record["conf"] > UNITER_CONFIDENCE)
    count = np.clip(confident_count, UNITER_MIN_REGIONS, UNITER_MAX_REGIONS)
    shares = record["norm_bb"][:count]
    width, height = folder.image_size(image)
    boxes = to_pixel_boxes(image, shares, (width, height))
    return Regions(image, record["features"][:count], boxes, width, height, detector=BOTTOM_UP)
