"""VinVL's and Oscar's features. A row ends with its box: x1, y1, x2, y2, width and height, as shares of the image."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mmf_dpt.data.images.features.reading import Folder, Size, decode, lines, naming
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import VINVL, Regions
from mmf_dpt.files.json_files import items
from mmf_dpt.files.pickles import load_torch

BOX_SIZE = 6

# VinVL's own question files, in which every question repeats its image's tags.
QUESTION_FILES = "*_qla*.json"


@dataclass(frozen=True)
class Labels:
    tags: Sequence[str] = ()
    size: Size | None = None


def read_labels(features: Path) -> dict[str, Labels]:
    """The detections that go with `features.tsv` (`predictions.tsv`) or with `val.feature.tsv` (`val.label.tsv`)."""
    name = features.name.replace("features.tsv", "predictions.tsv").replace("feature.tsv", "label.tsv")
    found: dict[str, Labels] = {}
    if name != features.name and features.with_name(name).is_file():
        for place, columns in lines(features.with_name(name)):
            with naming(place):
                content = json.loads(columns[1])
                record = content if isinstance(content, dict) else {"objects": content}
                size = (int(record["image_w"]), int(record["image_h"])) if "image_w" in record else None
                found[image_id(columns[0])] = Labels([detected["class"] for detected in record["objects"]], size)
    return found


def from_line(columns: Sequence[str], labels: Mapping[str, Labels], folder: Folder) -> Regions:
    """A line is `id, count, features`, or `id, {"num_boxes": count, "features": features}`."""
    record = json.loads(columns[1]) if len(columns) == 2 else {"num_boxes": columns[1], "features": columns[2]}
    return _split(image_id(columns[0]), decode(record["features"], int(record["num_boxes"])), labels, folder)


def read_tensors(path: Path, folder: Folder) -> Iterator[Regions]:
    """A .pt file maps image ids to their rows."""
    labels: dict[str, Labels] = {}
    for questions in sorted(folder.path.glob(QUESTION_FILES)):
        with naming(questions):
            for record in items(questions):
                if (image := image_id(str(record["img_id"]))) not in labels:
                    labels[image] = Labels(record["o"].replace(";", " ").split())
    for key, rows in load_torch(path).items():
        with naming(f"image {key} of {path}"):
            yield _split(image_id(str(key)), rows.float().numpy(), labels, folder)


def _split(image: str, rows: NDArray[Any], labels: Mapping[str, Labels], folder: Folder) -> Regions:
    own = labels.get(image, Labels())
    boxes = folder.in_pixels(image, rows[:, -BOX_SIZE:], own.size)
    return Regions(image, rows[:, :-BOX_SIZE], *boxes, own.tags, detector=VINVL)
