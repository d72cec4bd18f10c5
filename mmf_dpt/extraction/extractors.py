"""The regions of a photo: a detector's objects, or the cells of an image model's grid.

Shape letters: B photos, H height, W width, Q a detector's queries, R regions, D feature size.
"""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from pathlib import Path
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import PreTrainedModel

from mmf_dpt import limits
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.models import DETECTORS, load_detector, load_image_model
from mmf_dpt.files.hub import PREPROCESSOR, WEIGHT_FILES, read_config, read_pixel_statistics, require_file

DETR = "facebook/detr-resnet-50"

# A detected object's class is a tag from this probability on.
MIN_TAG_PROBABILITY = 0.5

# A detector sees sides that are multiples of its stride. Many photos so have one shape, and a batch needs no padding,
# which would make a photo's features depend on its neighbours.
STRIDE = 32

# A detector's limit on the longer side, as a multiple of the shorter.
LONGER_SIDE = 1333 / 800

SIZES = range(STRIDE, 2049)
DEFAULT_DETECTOR_SIZE = 800
DEFAULT_IMAGE_MODEL_SIZE = 224


@dataclass(frozen=True)
class _RegionBatch:
    """The regions of a batch of photos, as a network gives them."""

    features: Tensor  # [B, R, D]
    boxes: Tensor  # [B, R, 4]: x1, y1, x2, y2, as shares of the photo.
    tags: list[list[str]]  # Of each photo.


@dataclass(frozen=True)
class Extractor:
    """A `model` that turns a photo into at most so many `regions`. Its network is loaded on first use.

    `size` is a detector's shorter side, or the side of an image model's square.
    """

    model: str
    size: int
    regions: int
    copy: Path | None = None  # An export's copy of the model, which is read in its place.
    device: torch.device | None = None  # By default, a GPU if there is one.

    @classmethod
    def of(cls, model: str = DETR, size: int | None = None, regions: int = 36) -> "Extractor":
        """The extractor for a user's options, which are checked. `size` defaults to the usual one for the model."""
        default_size = DEFAULT_DETECTOR_SIZE if _is_detector(model) else DEFAULT_IMAGE_MODEL_SIZE
        size = size or default_size
        if size not in SIZES or not 1 <= regions <= limits.REGIONS:
            raise UserError(f"--size runs from {SIZES[0]} to {SIZES[-1]}, and --regions from 1 to {limits.REGIONS}.")
        folder = Path(model).expanduser()
        if folder.exists():
            model = str(folder.resolve())
        return cls(model, size, regions)

    @property
    def name(self) -> str:
        """The name that features, and the models that are trained on them, record as their detector."""
        return f"{self.model} --size {self.size} --regions {self.regions}"

    @classmethod
    def from_name(
        cls, detector: str | None, copy: Path | None = None, device: torch.device | None = None
    ) -> "Extractor | None":
        """The extractor whose `name` is `detector`, or None if that is not an extractor's name."""
        match = re.fullmatch(r"(.+) --size (\d+) --regions (\d+)", detector or "")
        if match is None:
            return None
        model, size, regions = match.groups()
        return cls(model, int(size), int(regions), copy, device)

    @property
    def _source(self) -> str:
        return str(self.copy or self.model)

    def export(self, folder: Path) -> None:
        """Copy the model's files into `folder`."""
        files = [require_file(self._source, *names) for names in (["config.json"], [PREPROCESSOR], WEIGHT_FILES)]
        folder.mkdir()
        for file in files:
            shutil.copyfile(file, folder / file.name)

    @cached_property
    def is_detector(self) -> bool:
        """Whether the model is a detector, and not an image model."""
        return _is_detector(self._source)

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height that a photo is scaled to. It is scaled whole: no crop loses its edges."""
        if not self.is_detector:
            return self.size, self.size
        scale_by_shorter_side = self.size / min(width, height)
        scale_by_longer_side = LONGER_SIDE * self.size / max(width, height)
        scale = min(scale_by_shorter_side, scale_by_longer_side)
        return _round_to_stride(width * scale), _round_to_stride(height * scale)

    def preprocess(self, photo: Image.Image) -> Tensor:
        """An upright photo's pixels [3, H, W], scaled to its `input_size`."""
        resized = photo.resize(self.input_size(photo.width, photo.height), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)

    @torch.no_grad()
    def extract(
        self, names: Sequence[str], sizes: Sequence[tuple[int, int]], scaled: Sequence[Tensor]
    ) -> list[Regions]:
        """The regions of photos with these ids and original sizes, whose `scaled` pixels all have one shape."""
        mean, std = self._normalization
        pixels = torch.stack(list(scaled)).to(mean.device)
        pixels = (pixels / 255 - mean) / std
        batch = self._detect_objects(pixels) if self.is_detector else self._pool_grid(pixels)

        images = []
        for name, size, features, shares, tags in zip(
            names, sizes, batch.features, batch.boxes, batch.tags, strict=True
        ):
            width, height = size
            boxes = shares.cpu() * torch.tensor([width, height, width, height])
            half_features = features.half().cpu()
            images.append(Regions(name, half_features.numpy(), boxes.numpy(), width, height, tags, detector=self.name))
        return images

    def _detect_objects(self, pixels: Tensor) -> _RegionBatch:
        """A detector's objects in `pixels` [B, 3, H, W], the most confident first."""
        output = self._network(pixel_values=pixels)
        probabilities = output.logits.softmax(-1)[..., :-1]  # The last class is "no object".
        confidences, classes = probabilities.max(-1)  # [B, Q]

        ranking = confidences.argsort(dim=1, descending=True, stable=True)
        kept = ranking[:, : self.regions]  # [B, R]
        confidences = confidences.gather(1, kept)
        classes = classes.gather(1, kept)
        features = output.last_hidden_state.take_along_dim(kept[..., None], 1)
        centres, sides = output.pred_boxes.take_along_dim(kept[..., None], 1).chunk(2, -1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], -1).clamp(0, 1)

        class_names = cast(dict[int, str], self._network.config.id2label)
        tags = []
        for photo_classes, photo_confidences in zip(classes, confidences, strict=True):
            confident_classes = photo_classes[photo_confidences >= MIN_TAG_PROBABILITY]
            tags.append([class_names[class_id] for class_id in confident_classes.tolist()])
        return _RegionBatch(features, boxes, tags)

    def _pool_grid(self, pixels: Tensor) -> _RegionBatch:
        """An image model's features, pooled into the largest square grid of at most `regions` cells, row by row."""
        feature_map = self._feature_map(pixels)
        side = min(isqrt(self.regions), feature_map.shape[-1])
        pooled = nn.functional.adaptive_avg_pool2d(feature_map, side)
        features = pooled.flatten(2).mT

        cells = torch.arange(side**2)
        rows = cells // side
        columns = cells % side
        boxes = torch.stack([columns, rows, columns + 1, rows + 1], 1) / side

        photo_count = len(pixels)
        return _RegionBatch(features, boxes.expand(photo_count, -1, -1), tags=[[] for _ in range(photo_count)])

    def _feature_map(self, pixels: Tensor) -> Tensor:
        """An image model's last hidden states [B, D, side, side] for `pixels` [B, 3, H, W]."""
        options = {}
        if self._network.config.model_type in ("vit", "deit"):
            options["interpolate_pos_encoding"] = True
        states = self._network(pixel_values=pixels, **options).last_hidden_state
        if states.ndim != 3:
            return states
        # A transformer gives [B, tokens, D], in which the patches follow any summary tokens.
        side = isqrt(states.shape[1])
        patches = states[:, -(side**2) :]
        return patches.mT.unflatten(2, (side, side))

    @cached_property
    def _network(self) -> PreTrainedModel:
        network = load_detector(self._source) if self.is_detector else load_image_model(self._source)
        device = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
        return network.eval().to(device)

    @cached_property
    def _normalization(self) -> Tensor:
        """The mean and the standard deviation of each colour [2, 3, 1, 1] that the model was trained with."""
        require_file(self._source, PREPROCESSOR)
        mean, std = read_pixel_statistics(self._source, mean=[0.5] * 3, std=[0.5] * 3)
        return torch.tensor([mean, std], device=self._network.device)[..., None, None]


def _is_detector(model: str) -> bool:
    config = read_config(model, "An extractor is a detector or an image model in the hub's layout.")
    return config.get("model_type") in DETECTORS


def _round_to_stride(side: float) -> int:
    """The positive multiple of `STRIDE` that is nearest to `side`."""
    return STRIDE * max(round(side / STRIDE), 1)
