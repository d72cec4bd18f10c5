"""The named objects of GQA's scene graphs. They are for scoring only: no model sees them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import field, members

# The boxes [O, 4] of the objects with each name: x1, y1, x2, y2, as shares of the image.
Objects = dict[str, NDArray[np.float64]]


def read_objects(files: Sequence[Path], image_ids: Collection[str]) -> dict[str, Objects]:
    """By image, for those of `image_ids` that have a scene graph."""
    graphs = ((image, graph, f"{path}: image {image}") for path in files for image, graph in members(path))
    return {image: _objects(graph, where) for image, graph, where in graphs if image in image_ids}


def _objects(graph: dict, where: str) -> Objects:
    width, height = (field(graph, side, int, where) for side in ("width", "height"))
    if min(width, height) <= 0:
        raise UserError(f"{where} has the size {width} x {height}.")
    boxes = defaultdict(list)
    for key, record in field(graph, "objects", dict, where).items():
        x, y, w, h = (field(record, name, int, f"{where}, object {key}") for name in "xywh")
        boxes[field(record, "name", str, f"{where}, object {key}").strip()].append([x, y, x + w, y + h])
    return {name: np.divide(own, [width, height] * 2) for name, own in boxes.items()}
