"""A batch in the fields that an MMF model reads, with DPT or without. Shape letters as in `backbones.batches`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from mmf_dpt.backbones.batches import ImageBatch, PhotoBatch, RegionBatch, TextBatch
from mmf_dpt.mmf_compat.load import on_git_main
from mmf_dpt.modules.tensors import box_and_area
from mmf_dpt.plugins.datasets.upstream import UpstreamImages

BOX_FORMS = ("pixels", "shares", "appended")


@dataclass
class FieldOptions:
    """What an MMF model's batch holds, and under which names. configs/backbones/mmf.yaml describes them."""

    ids_field: str
    mask_field: str | None
    segments_field: str | None
    constants: dict[str, Any]
    boxes: str
    feature_size: int | None


def model_fields(ids: Tensor, texts: TextBatch, images: ImageBatch, options: FieldOptions) -> dict[str, Any]:
    """A row for each of N `texts`, whose tokens are `ids` [N, T], with its image."""
    text_fields = {options.ids_field: ids, options.mask_field: texts.mask.long(), options.segments_field: 0 * ids}
    fields = select_rows(_image_fields(images, options), texts.image_index, len(images.sizes))
    return fields | {name: value for name, value in text_fields.items() if name} | options.constants


def _image_fields(images: ImageBatch, options: FieldOptions) -> dict[str, Any]:
    """MMF's usual fields for B images. One of its own datasets brings them, and only the form of the boxes changes."""
    if isinstance(images, UpstreamImages):
        if options.boxes == "pixels" or not images.mask.shape[1]:
            return dict(images.fields)
        return {**images.fields, **_region_fields(images, options)}
    if isinstance(images, PhotoBatch):
        return {"image": images.normalized()}
    return _region_fields(cast(RegionBatch, images), options)


def _region_fields(images: RegionBatch, options: FieldOptions) -> dict[str, Any]:
    """Shares come with an image size of 1, so that a model which divides by it and one which does not agree."""
    box_form = options.boxes
    features = images.features.float()
    shares = box_and_area(images.boxes, images.sizes)
    if box_form == "appended" and features.shape[-1] != options.feature_size:  # VinVL's own files end with them.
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
