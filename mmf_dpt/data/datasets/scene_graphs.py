"""The named objects of GQA's scene graphs. They are for scoring only: no model sees them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import field, stream_members

# The boxes [O, 4] of the objects with each name: x1, y1, x2, y2, as shares of the image.
Objects = dict[str, NDArray[np.float64]]


def read_objects(files: Sequence[Path], image_ids: Collection[str]) -> dict[str, Objects]:
    """The objects of each image, for those of `image_ids` that have a scene graph."""
    objects = {}
    for path in files:
        for image_id, graph in stream_members(path):
            if image_id in image_ids:
                objects[image_id] = _graph_objects(graph, f"{path}: image {image_id}")
    return objects


def _graph_objects(graph: object, where: str) -> Objects:
    width = field(graph, "width", int, where)
    height = field(graph, "height", int, where)
    if min(width, height) <= 0:
        raise UserError(f"{where} has the size {width} x {height}.")
    boxes_by_name = defaultdict(list)
    for object_id, record in field(graph, "objects", dict, where).items():
        object_where = f"{where}, object {object_id}"
        x, y, w, h = (field(record, key, int, object_where) for key in ("x", "y", "w", "h"))
        name = field(record, "name", str, object_where).strip()
        boxes_by_name[name].append([x, y, x + w, y + h])
    return {name: np.divide(boxes, [width, height, width, height]) for name, boxes in boxes_by_name.items()}
