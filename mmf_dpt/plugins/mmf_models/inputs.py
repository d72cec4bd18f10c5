"""The batch that the adapter hands an MMF model. Shape letters as in `backbones.interface`."""

from collections.abc import Mapping
from typing import Any

import torch
from mmf.common.registry import registry
from torch import Tensor

from mmf_dpt.backbones.interface import RegionBatch, box_shares
from mmf_dpt.mmf_compat.load import on_git_main
from mmf_dpt.plugins.datasets.upstream import UpstreamImages

BOX_FORMS = ("pixels", "shares", "appended")


def image_fields(images: RegionBatch, boxes: str, photo_size: int | None) -> dict[str, Any]:
    """MMF's usual fields for B images. Another's dataset brings its own, which stay unless `boxes` changes them."""
    if isinstance(images, UpstreamImages):
        keeps = boxes == "pixels" or not images.mask.shape[1]
        return {**images.fields, **({} if keeps else _region_fields(images, boxes))}
    names = {"dataset_name": registry.get("config").datasets, "dataset_type": "train"}
    if photo_size:
        return {**names, "image": images.features.unflatten(-1, (3, photo_size, photo_size))[:, 0] / 127.5 - 1}
    return {**names, **_region_fields(images, boxes)}


def _region_fields(images: RegionBatch, form: str) -> dict[str, Any]:
    """Shares come with an image size of 1, so that a model which divides by it and one which does not agree."""
    features, shares = images.features.float(), box_shares(images.boxes, images.sizes)
    boxes: Any = images.boxes if form == "pixels" else shares[..., :4]
    sizes = images.sizes if form == "pixels" else torch.ones_like(images.sizes)
    if form != "pixels" and on_git_main():  # As its transformer_bbox processor gives them, with their areas.
        boxes = torch.cat([boxes, shares[..., 4:].prod(-1, keepdim=True)], dim=-1)
    else:
        boxes = list(boxes.cpu().numpy())
    widths, heights = sizes.T.tolist()
    return {
        "image_feature_0": torch.cat([features, shares], dim=-1) if form == "appended" else features,
        "image_info_0": {
            "max_features": images.mask.sum(1),
            "bbox": boxes,
            "image_width": widths,
            "image_height": heights,
        },
    }


def repeat(value: Any, index: Tensor, count: int) -> Any:
    """The rows `index` [N] of all in `value` that has a row for each of `count` questions."""
    if isinstance(value, Mapping):
        return {name: repeat(item, index, count) for name, item in value.items()}
    if isinstance(value, Tensor) and value.shape[:1] == (count,):
        return value.index_select(0, index)
    return [value[row] for row in index.tolist()] if isinstance(value, list) and len(value) == count else value
