"""A detector's objects, or an image model's grid. Shape letters: B photos, R regions, D feature size."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from mmf_dpt import limits
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.models import DETECTORS, load_detector, load_image_model
from mmf_dpt.files.hub import read_config, require_file

DETR = "facebook/detr-resnet-50"

# A detected object's class is a tag from this probability on.
SURE = 0.5

# A detector sees sides that are multiples of its stride. Many photos so have one shape, and a batch needs no padding,
# which would make a photo's features depend on its neighbours.
STRIDE, LONGER_SIDE = 32, 1333 / 800
SIZES = range(STRIDE, 2049)


@dataclass(frozen=True)
class Extractor:
    """`size` is a detector's shorter side, or the side of an image model's square."""

    model: str
    size: int
    regions: int

    @classmethod
    def of(cls, model: str = DETR, size: int | None = None, regions: int = 36) -> "Extractor":
        folder = Path(model).expanduser()
        model, config = str(folder.resolve()) if folder.exists() else model, _config(model)
        size = size or (800 if config.get("model_type") in DETECTORS else 224)
        if size not in SIZES or not 1 <= regions <= limits.REGIONS:
            raise UserError(f"--size runs from {SIZES[0]} to {SIZES[-1]}, and --regions from 1 to {limits.REGIONS}.")
        return cls(model, size, regions)

    @property
    def name(self) -> str:
        """What features, and the models that are trained on them, record as their detector."""
        return f"{self.model} --size {self.size} --regions {self.regions}"

    @classmethod
    def named(cls, detector: str | None) -> "Extractor | None":
        parts = re.fullmatch(r"(.+) --size (\d+) --regions (\d+)", detector or "")
        return parts and cls(parts[1], int(parts[2]), int(parts[3]))

    @cached_property
    def detects(self) -> bool:
        return _config(self.model).get("model_type") in DETECTORS

    def shape(self, width: int, height: int) -> tuple[int, int]:
        """A photo is scaled to this, whole: no crop loses its edges."""
        if not self.detects:
            return self.size, self.size
        scale = min(self.size / min(width, height), LONGER_SIDE * self.size / max(width, height))
        across, down = (STRIDE * max(round(side * scale / STRIDE), 1) for side in (width, height))
        return across, down

    def scaled(self, photo: Image.Image) -> Tensor:
        """An upright photo's pixels [3, height, width]."""
        pixels = np.array(photo.resize(self.shape(*photo.size), Image.Resampling.BILINEAR))
        return torch.from_numpy(pixels).permute(2, 0, 1)

    @torch.no_grad()
    def extract(
        self, names: Sequence[str], sizes: Sequence[tuple[int, int]], scaled: Sequence[Tensor]
    ) -> list[Regions]:
        """Of photos that were `scaled` to one shape."""
        mean, deviation = self._colours
        pixels = (torch.stack([*scaled]).to(mean.device) / 255 - mean) / deviation
        features, boxes, tags = (self._objects if self.detects else self._grid)(pixels)
        return [
            Regions(
                name,
                own.half().cpu().numpy(),
                (shares.cpu() * torch.tensor(2 * size)).numpy(),
                *size,
                named,
                (),
                self.name,
            )
            for name, size, own, shares, named in zip(names, sizes, features, boxes, tags, strict=True)
        ]

    def _objects(self, pixels: Tensor) -> tuple[Tensor, Tensor, list[list[str]]]:
        """The surest first, with boxes as shares of the photo."""
        output = self._network(pixel_values=pixels)
        chances, classes = output.logits.softmax(-1)[..., :-1].max(-1)  # The last class is "no object".
        chances, order = (part[:, : self.regions] for part in chances.sort(dim=1, descending=True, stable=True))
        features, boxes = (
            part.take_along_dim(order[..., None], 1) for part in (output.last_hidden_state, output.pred_boxes)
        )
        centres, sides = boxes.chunk(2, -1)
        labels, classes = self._network.config.id2label, classes.gather(1, order)
        tags = [
            [labels[label] for label in row[sure >= SURE].tolist()] for row, sure in zip(classes, chances, strict=True)
        ]
        return features, torch.cat([centres - sides / 2, centres + sides / 2], -1).clamp(0, 1), tags

    def _grid(self, pixels: Tensor) -> tuple[Tensor, Tensor, list[list[str]]]:
        """Row by row, in the largest square that has at most `regions` cells."""
        fits = {"interpolate_pos_encoding": True} if self._network.config.model_type in ("vit", "deit") else {}
        states = self._network(pixel_values=pixels, **fits).last_hidden_state
        if states.ndim == 3:  # Patches follow any summary tokens.
            side = isqrt(states.shape[1])
            states = states[:, -(side**2) :].mT.unflatten(2, (side, side))
        side = min(isqrt(self.regions), states.shape[-1])
        row, column = torch.arange(side**2) // side, torch.arange(side**2) % side
        boxes = torch.stack([column, row, column + 1, row + 1], 1) / side
        features = nn.functional.adaptive_avg_pool2d(states, side).flatten(2).mT
        return features, boxes.expand(len(pixels), -1, -1), [[]] * len(pixels)

    @cached_property
    def _network(self) -> Any:
        network = (load_detector if self.detects else load_image_model)(self.model)
        return network.eval().to("cuda" if torch.cuda.is_available() else "cpu")

    @cached_property
    def _colours(self) -> Tensor:
        """The mean and the deviation [2, 3, 1, 1] that the model was trained with."""
        settings = json.loads(require_file(self.model, "preprocessor_config.json").read_bytes())
        colours = [settings.get(key, [0.5] * 3) for key in ("image_mean", "image_std")]
        return torch.tensor(colours, device=self._network.device)[..., None, None]


def _config(model: str) -> dict[str, Any]:
    return read_config(model, "An extractor is a detector or an image model in the hub's layout.")
