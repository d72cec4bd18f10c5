"""MMF's features: `<name>.npy`, with the boxes and the image's size in `<name>_info.npy` or in the same file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.data.images.features.reading import FeatureFolder, report_read_errors, require_fields, to_pixel_boxes
from mmf_dpt.data.images.features.vinvl import BOX_SIZE
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import GQA_OBJECTS, MMF, VINVL, Regions
from mmf_dpt.files.pickles import load_npy


def read(path: Path, folder: FeatureFolder) -> Iterator[Regions]:
    """The one image of a .npy file."""
    content = load_npy(path)
    if isinstance(content, dict):
        record = content
    else:
        info_path = path.with_name(f"{path.stem}_info.npy")
        with report_read_errors(info_path):
            record = {**load_npy(info_path), "features": content}
    yield from_record(image_id(path.stem), record, folder)


def from_record(image: str, record: Mapping[str, Any], folder: FeatureFolder) -> Regions:
    """The regions in one of MMF's records.

    All rows count, as they do in MMF: its `num_boxes` is only how many passed the detector's threshold.
    """
    if "feats" in record:
        return _from_gqa_objects(image, record)
    require_fields(record, "features", "bbox", "image_width", "image_height")
    width = int(record["image_width"])
    height = int(record["image_height"])
    features = np.asarray(record["features"])
    boxes = np.asarray(record["bbox"])
    if np.array_equal(features[..., -BOX_SIZE:], boxes):  # MMF's VinVL extractor ends each row with its box, as shares.
        pixels = to_pixel_boxes(image, boxes, (width, height))
        return Regions(image, features[:, :-BOX_SIZE], pixels, width, height, detector=VINVL)
    return Regions(image, features, boxes, width, height, _tags(record, folder), detector=MMF)


def _from_gqa_objects(image: str, record: Mapping[str, Any]) -> Regions:
    """GQA's own regions as MMF's converter writes them, with their padding."""
    require_fields(record, "feats", "boxes", "width", "height")
    count = record.get("n_objects")
    features = np.asarray(record["feats"])[:count]
    boxes = np.asarray(record["boxes"])[:count]
    return Regions(image, features, boxes, int(record["width"]), int(record["height"]), detector=GQA_OBJECTS)


def _tags(record: Mapping[str, Any], folder: FeatureFolder) -> list[str]:
    """Each region's class name. There are none if the folder lacks the names, or the record lacks the classes.

    `cls_prob` [R, classes] is preferred: it shows if a background class comes first, and `objects` does not.
    """
    names = folder.vocabularies.get("objects_id")
    if not names:
        return []
    if record.get("cls_prob") is not None:
        probabilities = np.asarray(record["cls_prob"])
        class_count = probabilities.shape[1]
        if class_count not in (len(names), len(names) + 1):
            raise ValueError(f"it has {class_count} classes, and objects_vocab.txt has {len(names)}")
        without_background = probabilities[:, -len(names) :]
        return folder.class_names("objects_id", without_background.argmax(1))
    if record.get("objects") is not None:
        return folder.class_names("objects_id", record["objects"])
    return []
