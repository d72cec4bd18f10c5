"""TSV files with a line for each image and arrays in base64. The number of columns tells whose they are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.console import notice
from mmf_dpt.data.images.features import vinvl
from mmf_dpt.data.images.features.npz import from_lxmert
from mmf_dpt.data.images.features.reading import VOCABULARIES, Folder, decode, lines, naming
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import Regions

BOTTOM_UP = ("id", "img_w", "img_h", "count", "boxes", "features")
LXMERT = ("id", "img_h", "img_w", "objects_id", "objects_conf", "attrs_id", "attrs_conf", "count", "boxes", "features")
COLUMNS = {len(names): names for names in (BOTTOM_UP, LXMERT)}


def read(path: Path, folder: Folder) -> Iterator[Regions]:
    labels, has_classes = vinvl.read_labels(path), False
    for place, columns in lines(path):
        with naming(place):
            if len(columns) in (2, 3):
                yield vinvl.from_line(columns, labels, folder)
            elif len(columns) in COLUMNS:
                has_classes = len(columns) == len(LXMERT)
                yield _from_line(dict(zip(COLUMNS[len(columns)], columns, strict=True)), folder)
            else:
                raise ValueError(f"it has {len(columns)} columns, not VinVL's 2 or 3, bottom-up's 6 or LXMERT's 10")
    if has_classes and not folder.vocabularies:
        notice(f"{path.name} gives no tags, because {' and '.join(VOCABULARIES.values())} are not beside it.")


def _from_line(line: dict[str, str], folder: Folder) -> Regions:
    count = int(line["count"])
    record: dict[str, Any] = {side: int(line[side]) for side in ("img_w", "img_h")}
    record |= {field: decode(line[field], count) for field in ("boxes", "features")}
    record |= {field: decode(line[field], count, np.int64)[:, 0] for field in folder.vocabularies if field in line}
    return from_lxmert(image_id(line["id"]), record, folder)
