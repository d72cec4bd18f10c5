"""VinVL's and Oscar's features. A row ends with its box: x1, y1, x2, y2, width and height, as shares of the image."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.console import notice_once
from mmf_dpt.data.images.features.reading import (
    FeatureFolder,
    Size,
    decode_base64,
    read_tsv_lines,
    report_read_errors,
    to_pixel_boxes,
)
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import VINVL, Regions
from mmf_dpt.files.json_files import stream_items
from mmf_dpt.files.pickles import load_torch

BOX_SIZE = 6

# VinVL's own question files, in which every question repeats its image's tags.
QUESTION_FILES = "*_qla*.json"
# DPT's own release puts its declarations beside them, as plain text.
DECLARATION_SUFFIX = "_declarative.json"

# How far a row's width and height may be from those of its corners, as a share of the image.
SIDE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Labels:
    """What other files tell of an image: its detected tags, and perhaps its size."""

    tags: Sequence[str] = ()
    size: Size | None = None


def read_labels(features: Path) -> dict[str, Labels]:
    """Each image's labels, from the detections beside a TSV file. Empty if there is no such file.

    `predictions.tsv` goes with `features.tsv`, and `val.label.tsv` with `val.feature.tsv`.
    """
    name = features.name.replace("features.tsv", "predictions.tsv").replace("feature.tsv", "label.tsv")
    path = features.with_name(name)
    if name == features.name or not path.is_file():
        return {}
    labels = {}
    for where, columns in read_tsv_lines(path):
        with report_read_errors(where):
            labels[image_id(columns[0])] = _parse_detections(columns[1])
    return labels


def _parse_detections(text: str) -> Labels:
    """The labels in a JSON list of objects, or in a JSON record that has one and may have the image's size."""
    content = json.loads(text)
    record = content if isinstance(content, dict) else {"objects": content}
    size = None
    if "image_w" in record:
        size = (int(record["image_w"]), int(record["image_h"]))
    tags = [detection["class"] for detection in record["objects"]]
    return Labels(tags, size)


def from_line(columns: Sequence[str], labels: Mapping[str, Labels], folder: FeatureFolder) -> Regions:
    """The regions on a TSV line, which is `id, count, features` or `id, {"num_boxes": count, "features": features}`."""
    record = json.loads(columns[1]) if len(columns) == 2 else {"num_boxes": columns[1], "features": columns[2]}
    rows = decode_base64(record["features"], int(record["num_boxes"]))
    return _from_rows(image_id(columns[0]), rows, labels, folder)


def read_tensors(path: Path, folder: FeatureFolder) -> Iterator[Regions]:
    """The images of a .pt file, which maps image ids to their rows."""
    labels = _labels_from_questions(folder)
    for key, rows in load_torch(path).items():
        with report_read_errors(f"image {key} of {path}"):
            yield _from_rows(image_id(str(key)), rows.float().numpy(), labels, folder)


def _labels_from_questions(folder: FeatureFolder) -> dict[str, Labels]:
    """Each image's tags, from the first question on it in the folder's `QUESTION_FILES`."""
    labels = {}
    for path in sorted(folder.path.glob(QUESTION_FILES)):
        if path.name.endswith(DECLARATION_SUFFIX):
            continue
        with report_read_errors(path):
            for record in stream_items(path):
                image = image_id(str(record["img_id"]))
                if image not in labels:
                    labels[image] = Labels(_split_tags(record["o"]))
    return labels


def _split_tags(text: str) -> list[str]:
    """Tags are between semicolons. Some files have only spaces, and so do not show which words belong together."""
    return [tag.strip() for tag in text.split(";" if ";" in text else None) if tag.strip()]


def _from_rows(image: str, rows: NDArray[np.floating], labels: Mapping[str, Labels], folder: FeatureFolder) -> Regions:
    """The regions in `rows` [R, feature size + BOX_SIZE]."""
    image_labels = labels.get(image, Labels())
    features = rows[:, :-BOX_SIZE]
    shares = rows[:, -BOX_SIZE:]
    width, height = image_labels.size or folder.image_size(image)
    boxes = to_pixel_boxes(image, shares, (width, height))
    sides = shares[:, 2:4] - shares[:, :2]
    if not any(np.allclose(shares[:, 4:], order, atol=SIDE_TOLERANCE) for order in (sides, sides[:, ::-1])):
        notice_once(
            f"Warning: in {folder.path}, a row's last two values are not its box's width and height, in either order. "
            "The four before them are read as x1, y1, x2, y2 all the same."
        )
    return Regions(image, features, boxes, width, height, image_labels.tags, detector=VINVL)
