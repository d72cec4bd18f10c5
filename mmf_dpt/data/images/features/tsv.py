"""TSV files with a line for each image and arrays in base64. The number of columns tells their format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmf_dpt.console import notice
from mmf_dpt.data.images.features import vinvl
from mmf_dpt.data.images.features.npz import from_lxmert
from mmf_dpt.data.images.features.reading import (
    VOCABULARIES,
    FeatureFolder,
    decode_base64,
    read_tsv_lines,
    report_read_errors,
)
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import Regions

# The columns of each format.
BOTTOM_UP = ("id", "img_w", "img_h", "count", "boxes", "features")
LXMERT = ("id", "img_h", "img_w", "objects_id", "objects_conf", "attrs_id", "attrs_conf", "count", "boxes", "features")
VINVL_COLUMN_COUNTS = (2, 3)


def read(path: Path, folder: FeatureFolder) -> Iterator[Regions]:
    """The image on each line of a TSV file."""
    labels = vinvl.read_labels(path)
    has_classes = False
    for where, columns in read_tsv_lines(path):
        with report_read_errors(where):
            if len(columns) in VINVL_COLUMN_COUNTS:
                yield vinvl.from_line(columns, labels, folder)
            elif len(columns) == len(BOTTOM_UP):
                has_classes = False
                yield _from_line(BOTTOM_UP, columns, folder)
            elif len(columns) == len(LXMERT):
                has_classes = True
                yield _from_line(LXMERT, columns, folder)
            else:
                raise ValueError(f"it has {len(columns)} columns, not VinVL's 2 or 3, bottom-up's 6 or LXMERT's 10")
    if has_classes and not folder.vocabularies:
        file_names = " and ".join(VOCABULARIES.values())
        notice(f"{path.name} gives no tags, because {file_names} are not beside it.")


def _from_line(names: Sequence[str], columns: Sequence[str], folder: FeatureFolder) -> Regions:
    """The regions on a bottom-up or LXMERT line. Class ids are read only if the folder has their names."""
    line = dict(zip(names, columns, strict=True))
    count = int(line["count"])
    record = {
        "img_w": int(line["img_w"]),
        "img_h": int(line["img_h"]),
        "boxes": decode_base64(line["boxes"], count),
        "features": decode_base64(line["features"], count),
    }
    for field in folder.vocabularies:
        if field in line:
            record[field] = decode_base64(line[field], count, np.int64)[:, 0]
    return from_lxmert(image_id(line["id"]), record, folder)
