"""The region store: every image's regions in flat, memory-mapped files.

A store is a folder of
    features.bin  float16 [all regions, feature size]
    boxes.bin     float32 [all regions, 4], as x1, y1, x2, y2 in pixels
    images.arrow  each image's id, first region, count, size, tags and attributes
    store.json    the format version, the feature size, the detector, and notices of what was amiss
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mmf_dpt import limits
from mmf_dpt.console import notice_once
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.cache import cached_folder
from mmf_dpt.files.tables import MappedTable, Row, write_table

FORMAT_VERSION = 3

# The detectors of the published features. Their widths are all 2,048, but one's features mean nothing to a model that
# was trained on another's.
BOTTOM_UP, GQA_OBJECTS, MMF, VINVL = "bottom_up", "gqa_objects", "mmf", "vinvl"
# In place of a detector, for regions that are the patches of an image tower.
PATCHES = "an image tower"

SCHEMA = pa.schema(
    [("id", pa.string())]
    + [(name, pa.int64()) for name in ("start", "count", "width", "height")]
    + [(name, pa.list_(pa.string())) for name in ("tags", "attributes")]
)


@dataclass(frozen=True)
class Regions:
    """One image as R regions: `features` [R, D], and `boxes` [R, 4] as x1, y1, x2, y2 in pixels.

    There may be any number of `tags`, and none or as many `attributes`. `detector` names what made the features.
    """

    image_id: str
    features: NDArray[np.floating | np.uint8]
    boxes: NDArray[np.floating]
    width: int
    height: int
    tags: Sequence[str] = ()
    attributes: Sequence[str] = ()
    detector: str | None = None

    def first(self, count: int | None) -> "Regions":
        """The first `count` regions, which detectors are surest of, with all the tags. Patches are all kept."""
        if self.detector == PATCHES:
            return self
        return replace(self, features=self.features[:count], boxes=self.boxes[:count])

    def patches(self) -> "Regions":
        """Of an image tower's states, those that have a place in the photo."""
        has_area = (self.boxes[:, 2:] > self.boxes[:, :2]).all(1)
        return replace(self, features=self.features[has_area], boxes=self.boxes[has_area], detector=PATCHES)

    def in_half_precision(self) -> "Regions":
        """With the features rounded as the store has them."""
        return replace(self, features=self.features.astype(np.float16, copy=False))


class RegionStore:
    """The regions of many images by id. It travels to a worker process as its path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = folder.name  # Changes when the feature files do.
        description = json.loads((folder / "store.json").read_bytes())
        self.feature_size: int = description["feature_size"]
        self.detector: str | None = description["detector"]
        self._images = MappedTable(folder / "images.arrow")
        self._row = {image: row for row, image in enumerate(self._images.arrow["id"].to_pylist())}
        self._features = np.memmap(folder / "features.bin", np.float16, "r").reshape(-1, self.feature_size)
        self._boxes = np.memmap(folder / "boxes.bin", np.float32, "r").reshape(-1, 4)

    def __reduce__(self) -> tuple[type["RegionStore"], tuple[Path]]:
        return RegionStore, (self.folder,)

    @property
    def image_ids(self) -> list[str]:
        return list(self._row)

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._row

    def read(self, image_ids: Sequence[str]) -> list[Regions]:
        """The images' regions. Their arrays are views of the mapped files."""
        rows = self._images.rows([self._row[image_id] for image_id in image_ids])
        return [self._regions(row) for row in rows]

    def _regions(self, row: Row) -> Regions:
        span = slice(row["start"], row["start"] + row["count"])
        details = {name: row[name] for name in ("width", "height", "tags", "attributes")}
        return Regions(row["id"], self._features[span], self._boxes[span], **details, detector=self.detector)

    def require(self, image_ids: Iterable[str], source: object) -> None:
        """Name the images that `source` lacks."""
        if missing := [image for image in image_ids if image not in self._row]:
            raise UserError(f"{source} has no regions for these images: {join_names(missing)}.")


def region_store(key: object, read: Callable[[], Iterable[Regions]]) -> RegionStore:
    """Open the store for `key`. On first use it is built from `read`, one image at a time."""
    folder = cached_folder("regions", [FORMAT_VERSION, key], lambda into: _write(into, read()))
    for line in json.loads((folder / "store.json").read_bytes())["notices"]:
        notice_once(line)
    return RegionStore(folder)


def _write(folder: Path, images: Iterable[Regions]) -> None:
    description: dict[str, Any] = {}
    checksums: dict[str, int] = {}
    conflicting: list[str] = []
    untagged: list[str] = []

    def rows() -> Iterator[Row]:
        start = 0
        with (folder / "features.bin").open("wb") as features, (folder / "boxes.bin").open("wb") as boxes:
            for image in images:
                check_regions(image)
                _require_alike(image, description)
                description.update(feature_size=image.features.shape[1], detector=image.detector)
                content = image.features.astype(np.float16).tobytes()
                checksum = zlib.crc32(content)
                if image.image_id in checksums:  # The files of published splits overlap.
                    if checksums[image.image_id] != checksum:
                        conflicting.append(image.image_id)
                    continue
                checksums[image.image_id] = checksum
                if not image.tags:
                    untagged.append(image.image_id)
                features.write(content)
                boxes.write(image.boxes.astype(np.float32).tobytes())
                yield _table_row(image, start)
                start += len(image.features)
        if not (start and description["feature_size"]):
            raise UserError("The feature files hold no regions.")

    write_table(folder / "images.arrow", SCHEMA, rows())
    notices = []
    if conflicting:
        notices.append(
            f"Warning: {len(set(conflicting)):,} images have different features in two files, and get those of the "
            f"first: {join_names(conflicting)}. To choose, list files in the dataset's `features`."
        )
    if untagged and (len(untagged) < len(checksums) or description["detector"] == VINVL):
        notices.append(f"{len(untagged):,} of the {len(checksums):,} images have no tags: {join_names(untagged)}.")
    (folder / "store.json").write_text(
        json.dumps({"format_version": FORMAT_VERSION, **description, "notices": notices})
    )


def _table_row(image: Regions, start: int) -> Row:
    return {
        "id": image.image_id,
        "start": start,
        "count": len(image.features),
        "width": int(image.width),
        "height": int(image.height),
        "tags": list(image.tags),
        "attributes": list(image.attributes),
    }


def check_regions(image: Regions) -> None:
    """Refuse regions whose parts do not fit each other, or that float16 cannot hold."""
    name = f"Image {image.image_id}"
    features, boxes = image.features, image.boxes
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "fiu" for array in (features, boxes)):
        raise UserError(f"{name} has features or boxes that are not arrays of numbers.")
    lists = (image.tags, image.attributes, [image.image_id, image.detector or ""])
    if not all(isinstance(texts, Iterable) and all(map(_is_text, texts)) for texts in lists):
        raise UserError(f"{name} has an id, tags, attributes or a detector that are not text.")
    if features.ndim != 2 or boxes.shape != (len(features), 4):
        raise UserError(f"{name} has features {features.shape} and boxes {boxes.shape}, not (n, size) and (n, 4).")
    limits.require_within(limits.REGIONS, len(features), "regions", name)
    if not ((np.abs(features) <= np.finfo(np.float16).max).all() and np.isfinite(boxes).all()):
        raise UserError(f"{name} has features or boxes that are NaN or too large for float16.")
    if not all(isinstance(side, Real) and 1 <= side < 2**31 for side in (image.width, image.height)):
        raise UserError(f"{name} has the size {image.width} x {image.height}.")
    if image.attributes and len(image.attributes) != len(image.tags):
        raise UserError(f"{name} has {len(image.attributes)} attributes for {len(image.tags)} objects.")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and limits.is_unicode(value)


def _require_alike(image: Regions, earlier: Mapping[str, Any]) -> None:
    """All images of a store have one feature size and one detector."""
    if not earlier:
        return
    name = f"Image {image.image_id}"
    size = image.features.shape[1]
    if size != earlier["feature_size"]:
        raise UserError(f"{name} has features of size {size}; the images before it have {earlier['feature_size']}.")
    if image.detector != earlier["detector"]:
        raise UserError(
            f"{name} is in the format of the {image.detector} detector; the images before it are in "
            f"{earlier['detector']}'s. If one detector made them all, name it in the dataset's `detector`."
        )
