"""The image fields that an MMF model gets as a backbone. Shape letters as in `backbones.batches`."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from mmf.common.registry import registry
from torch import Tensor

from mmf_dpt.backbones.batches import ImageBatch, PhotoBatch, RegionBatch
from mmf_dpt.mmf_compat.load import on_git_main
from mmf_dpt.modules.tensors import box_and_area
from mmf_dpt.plugins.datasets.upstream import UpstreamImages

BOX_FORMS = ("pixels", "shares", "appended")


def image_fields(images: ImageBatch, box_form: str) -> dict[str, Any]:
    """MMF's usual fields for B images. One of its own datasets brings them, and only `box_form` changes them."""
    if isinstance(images, UpstreamImages):
        if box_form == "pixels" or not images.mask.shape[1]:
            return dict(images.fields)
        return {**images.fields, **_region_fields(images, box_form)}
    names = {"dataset_name": registry.get("config").datasets, "dataset_type": "train"}
    if isinstance(images, PhotoBatch):
        return {**names, "image": images.normalized()}
    return {**names, **_region_fields(cast(RegionBatch, images), box_form)}


def _region_fields(images: RegionBatch, box_form: str) -> dict[str, Any]:
    """Shares come with an image size of 1, so that a model which divides by it and one which does not agree."""
    features = images.features.float()
    shares = box_and_area(images.boxes, images.sizes)
    if box_form == "appended":
        features = torch.cat([features, shares[..., :6]], dim=-1)
    boxes: Tensor | list[Any]
    if box_form == "pixels":
        boxes = list(images.boxes.cpu().numpy())
    elif on_git_main():  # As its transformer_bbox processor gives them, with their areas.
        boxes = shares[..., [0, 1, 2, 3, 6]]
    else:
        boxes = list(shares[..., :4].cpu().numpy())
    sizes = images.sizes if box_form == "pixels" else torch.ones_like(images.sizes)
    widths, heights = sizes.T.tolist()
    info = {"max_features": images.mask.sum(1), "bbox": boxes, "image_width": widths, "image_height": heights}
    return {"image_feature_0": features, "image_info_0": info}


def select_rows(value: Any, index: Tensor, count: int) -> Any:
    """The rows `index` [N] of everything in `value` that has a row for each of `count` images."""
    if isinstance(value, Mapping):
        return {name: select_rows(item, index, count) for name, item in value.items()}
    if isinstance(value, Tensor) and value.shape[:1] == (count,):
        return value.index_select(0, index)
    if isinstance(value, list) and len(value) == count:
        return [value[row] for row in index.tolist()]
    return value
