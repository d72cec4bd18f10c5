"""A backbone's inputs as the fields of MMF's SampleList, and back."""

from collections.abc import Mapping
from dataclasses import fields

import torch
from torch import Tensor

from mmf_dpt.backbones.interface import Images, Texts
from mmf_dpt.gap.model import Priors

TEXT_FIELDS = {"ids": "input_ids", "mask": "input_mask", "word_index": "word_index", "asked": "blank"}
IMAGE_FIELDS = {
    "features": "region_features",
    "boxes": "region_boxes",
    "mask": "region_mask",
    "sizes": "image_size",
    "tag_ids": "tag_ids",
    "tag_index": "tag_index",
}


def text_fields(texts: Texts) -> dict[str, Tensor]:
    return {field: getattr(texts, name) for name, field in TEXT_FIELDS.items()}


def image_fields(images: Images) -> dict[str, Tensor]:
    return {field: getattr(images, name) for name, field in IMAGE_FIELDS.items()}


def prior_fields(priors: Priors) -> dict[str, Tensor]:
    return {f"prior_{name}": value for name, value in vars(priors).items()}


def priors_in(batch: Mapping[str, Tensor]) -> Priors:
    return Priors(*(batch[f"prior_{field.name}"] for field in fields(Priors)))


def model_inputs(batch: Mapping[str, Tensor]) -> tuple[Texts, Images]:
    own_image = torch.arange(len(batch["input_ids"]), device=batch["input_ids"].device)
    texts = Texts(image_index=own_image, **{name: batch[field] for name, field in TEXT_FIELDS.items()})
    return texts, Images(**{name: batch[field] for name, field in IMAGE_FIELDS.items()})
