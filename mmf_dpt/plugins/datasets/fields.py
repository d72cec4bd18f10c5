"""A backbone's inputs as the fields of MMF's SampleList, and back."""

from collections.abc import Mapping
from dataclasses import fields

import torch
from torch import Tensor

from mmf_dpt.backbones.interface import RegionBatch, TextBatch
from mmf_dpt.gap.model import Priors
from mmf_dpt.plugins.datasets.upstream import upstream_images

TEXT_FIELDS = {"ids": "input_ids", "mask": "input_mask", "word_index": "word_index", "asked": "blank"}
IMAGE_FIELDS = {
    "features": "region_features",
    "boxes": "region_boxes",
    "mask": "region_mask",
    "sizes": "image_size",
    "tag_ids": "tag_ids",
    "tag_index": "tag_index",
}


def text_fields(texts: TextBatch) -> dict[str, Tensor]:
    return {field: getattr(texts, name) for name, field in TEXT_FIELDS.items()}


def image_fields(images: RegionBatch) -> dict[str, Tensor]:
    return {field: getattr(images, name) for name, field in IMAGE_FIELDS.items()}


def prior_fields(priors: Priors) -> dict[str, Tensor]:
    return {f"prior_{name}": value for name, value in vars(priors).items()}


def priors_in(batch: Mapping[str, Tensor]) -> Priors:
    return Priors(*(batch[f"prior_{field.name}"] for field in fields(Priors)))


def model_inputs(batch: Mapping[str, Tensor], needs_regions: bool = True) -> tuple[TextBatch, RegionBatch]:
    """Another's dataset has padded each prompt to the backbone's limit, and has MMF's fields for the image."""
    own_image = torch.arange(len(batch["input_ids"]), device=batch["input_ids"].device)
    is_ours = IMAGE_FIELDS["features"] in batch
    width = None if is_ours else int(batch["input_mask"].sum(1).max())
    texts = TextBatch(image_index=own_image, **{name: batch[field][:, :width] for name, field in TEXT_FIELDS.items()})
    if is_ours:
        return texts, RegionBatch(**{name: batch[field] for name, field in IMAGE_FIELDS.items()})
    return texts, upstream_images(batch, needs_regions)
