"""The region store: every image's regions in flat, memory-mapped files.

A store is a folder of
    features.bin  float16 [all regions, feature size]
    boxes.bin     float32 [all regions, 4], as x1, y1, x2, y2 in pixels
    images.arrow  each image's id, first region, count, size and tags
    store.json    the format version and the feature size
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mmf_dpt.cache import cached_folder
from mmf_dpt.data.tables import MappedTable, Row, write_table
from mmf_dpt.errors import UserError, some

FORMAT_VERSION = 1

SCHEMA = pa.schema(
    [("id", pa.string())]
    + [(name, pa.int64()) for name in ("start", "count", "width", "height")]
    + [("tags", pa.list_(pa.string()))]
)


@dataclass(frozen=True)
class Regions:
    """One image: `features` [R, D], pixel `boxes` [R, 4], and any number of detector tags."""

    image_id: str
    features: NDArray[np.floating]
    boxes: NDArray[np.floating]
    width: int
    height: int
    tags: Sequence[str] = ()


class RegionStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.feature_size: int = json.loads((folder / "store.json").read_bytes())["feature_size"]
        self._images = MappedTable(folder / "images.arrow")
        self._row = {image: row for row, image in enumerate(self._images.arrow["id"].to_pylist())}
        self._features = np.memmap(folder / "features.bin", np.float16, "r").reshape(-1, self.feature_size)
        self._boxes = np.memmap(folder / "boxes.bin", np.float32, "r").reshape(-1, 4)

    def __reduce__(self) -> tuple[type["RegionStore"], tuple[Path]]:
        return RegionStore, (self.folder,)

    def read(self, image_ids: Sequence[str]) -> list[Regions]:
        found = []
        for image in self._images.rows([self._row[image_id] for image_id in image_ids]):
            span = slice(image["start"], image["start"] + image["count"])
            size = image["width"], image["height"]
            found.append(Regions(image["id"], self._features[span], self._boxes[span], *size, image["tags"]))
        return found

    def require(self, image_ids: Iterable[str], source: object) -> None:
        if missing := [image for image in image_ids if image not in self._row]:
            raise UserError(f"{source} has no regions for these images: {some(missing)}.")


def region_store(key: object, read: Callable[[], Iterable[Regions]]) -> RegionStore:
    """Open the store for `key`. On first use it is built from `read`, one image at a time."""
    return RegionStore(cached_folder("regions", [FORMAT_VERSION, key], lambda into: _write(into, read())))


def _write(folder: Path, images: Iterable[Regions]) -> None:
    feature_size = None

    def rows() -> Iterator[Row]:
        nonlocal feature_size
        start = 0
        with (folder / "features.bin").open("wb") as features, (folder / "boxes.bin").open("wb") as boxes:
            for image in images:
                _check(image, feature_size)
                count, feature_size = image.features.shape
                features.write(image.features.astype(np.float16).tobytes())
                boxes.write(image.boxes.astype(np.float32).tobytes())
                size = {"width": image.width, "height": image.height}
                yield {"id": image.image_id, "start": start, "count": count, "tags": list(image.tags), **size}
                start += count
        if not start:
            raise UserError("The feature files hold no regions.")

    write_table(folder / "images.arrow", SCHEMA, rows())
    (folder / "store.json").write_text(json.dumps({"format_version": FORMAT_VERSION, "feature_size": feature_size}))


def _check(image: Regions, feature_size: int | None) -> None:
    name, features, boxes = f"Image {image.image_id}", image.features, image.boxes
    if features.ndim != 2 or boxes.shape != (len(features), 4):
        raise UserError(f"{name} has features {features.shape} and boxes {boxes.shape}, not (n, size) and (n, 4).")
    if feature_size not in (None, features.shape[1]):
        raise UserError(f"{name} has features of size {features.shape[1]}; the images before it have {feature_size}.")
    if not ((np.abs(features) <= np.finfo(np.float16).max).all() and np.isfinite(boxes).all()):
        raise UserError(f"{name} has features or boxes that are NaN or too large for float16.")
    if min(image.width, image.height) <= 0:
        raise UserError(f"{name} has the size {image.width} x {image.height}.")
