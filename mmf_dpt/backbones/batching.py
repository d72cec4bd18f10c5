"""Stored regions as a backbone's input, padded to the batch's longest and no further."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mmf_dpt.backbones.interface import NO_INDEX, RegionBatch
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.images.regions import Regions

# "attribute object" for each region, or each object's name once.
TAG_FORMS = ("described", "distinct")


def pad_rows(rows: Sequence[Sequence[int]], fill: int = 0) -> Tensor:
    """Lists of integers as one tensor [rows, longest]."""
    padded = np.full((len(rows), max(map(len, rows))), fill, np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(padded)


def length_mask(lengths: Tensor, width: int) -> Tensor:
    return torch.arange(width, device=lengths.device) < lengths[:, None]


class ImageBatcher:
    """Keeps each image's first `max_regions` regions, since detectors list the surest first.

    With a `tokenizer` it keeps all its tags.
    """

    def __init__(self, tokenizer: Tokenizer | None, max_regions: int | None, tags: str = "described") -> None:
        self.tokenizer, self.max_regions, self.tags = tokenizer, max_regions, tags
        self._tag_ids: dict[str, list[int]] = {}

    def __call__(self, images: Sequence[Regions]) -> RegionBatch:
        counts = [len(image.features[: self.max_regions]) for image in images]
        features = np.zeros((len(images), max(counts), images[0].features.shape[1]), images[0].features.dtype)
        boxes = np.zeros((len(images), max(counts), 4), np.float32)
        for row, (image, count) in enumerate(zip(images, counts, strict=True)):
            features[row, :count], boxes[row, :count] = image.features[:count], image.boxes[:count]
        tags = [self._tokenize(self._tags(image)) for image in images]
        return RegionBatch(
            features=torch.from_numpy(features),
            boxes=torch.from_numpy(boxes),
            sizes=torch.tensor([[image.width, image.height] for image in images], dtype=torch.float32),
            mask=length_mask(torch.tensor(counts), max(counts)),
            tag_ids=pad_rows([[token for tag in row for token in tag] for row in tags]),
            tag_index=pad_rows([[index for index, tag in enumerate(row) for _ in tag] for row in tags], NO_INDEX),
        )

    def _tags(self, image: Regions) -> Sequence[str]:
        if self.tags == "distinct":  # A repeat is emptied, not dropped, so that tag r stays with region r.
            return [tag if image.tags.index(tag) == place else "" for place, tag in enumerate(image.tags)]
        described = zip(image.attributes, image.tags, strict=False)
        return [f"{attribute} {tag}" for attribute, tag in described] or image.tags

    def _tokenize(self, tags: Sequence[str]) -> list[list[int]]:
        if self.tokenizer is None:
            return []
        if new := [tag for tag in tags if tag not in self._tag_ids]:
            self._tag_ids.update(zip(new, (pieces.ids for pieces in self.tokenizer.encode(new)), strict=True))
        return [self._tag_ids[tag] for tag in tags]
