"""A question's prior on words x boxes: from the grounder, or from another source.

Shape letters: B questions, W words of a question, P boxes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from mmf_dpt.data.images.regions import Regions
from mmf_dpt.data.questions.asked import Question
from mmf_dpt.errors import UserError
from mmf_dpt.gap.grounder import Grounder, GrounderBatch
from mmf_dpt.modules.tensors import TensorGroup
from mmf_dpt.registry import Registry
from mmf_dpt.sequences import distinct

# One question's prior as a row of a table: the bytes of arrays [W, P], [W], [P], [P, 4] and [2], of these types.
PackedPrior = Mapping[str, bytes]
COLUMNS = {"joint": np.float16, "words": np.float16, "regions": np.float16, "boxes": np.float32, "size": np.float32}
SCHEMA = pa.schema(dict.fromkeys(COLUMNS, pa.binary()))


@dataclass(frozen=True)
class BoxPrior:
    """How much each word of `question.text.split()` refers to each box. The weights are not negative, in any scale."""

    weights: ArrayLike  # [W, P]. All zeros is a uniform prior.
    boxes: ArrayLike  # [P, 4]: x1, y1, x2, y2 in the pixels of the question's image


class Prior(ABC):
    """A source of your own for GAP's prior. Its options arrive as keyword arguments. It does not train.

    The `source_options` name files, folders or hub models, which a checkpoint pins and an export copies.
    One that is a torch module too is moved to the model's device.
    """

    source_options: ClassVar[tuple[str, ...]] = ("weights",)

    @abstractmethod
    def __call__(self, questions: Sequence[Question]) -> Sequence[BoxPrior]:
        """Each question's prior."""


class GrounderPrior(Prior, nn.Module):
    """The paper's source: a trained `grounder`, on each question's regions."""

    def __init__(self, grounder: Grounder) -> None:
        super().__init__()
        self.grounder = grounder

    @torch.no_grad()
    def __call__(self, questions: Sequence[Question]) -> list[BoxPrior]:
        given, image_index = distinct((cast(Regions, question.image) for question in questions), id)
        images = [image.in_half_precision() for image in given]
        texts = [question.text for question in questions]
        batch = GrounderBatch.of(self.grounder.tokenizer, texts, images, image_index)
        widths = [len(text.split()) for text in texts]
        weights = self.grounder.ground(batch.to(self.grounder.regions.weight.device), max(widths)).cpu().numpy()
        return [
            BoxPrior(own[:width, : len(images[image].boxes)], images[image].boxes)
            for own, width, image in zip(weights, widths, image_index, strict=True)
        ]


BUILT_IN_PRIORS = ("none", "uniform", "grounder")
GRAD_CAM = "grad_cam"
PRIORS: Registry[Prior] = Registry("prior", {GRAD_CAM: "mmf_dpt.model.grad_cam_prior"}, reserved=BUILT_IN_PRIORS)

register_prior = PRIORS.register


@dataclass(frozen=True)
class Priors(TensorGroup):
    """The priors of B questions. All zeros is a uniform prior."""

    joint: Tensor  # [B, W, P]
    words: Tensor  # [B, W]
    regions: Tensor  # [B, P]
    boxes: Tensor  # [B, P, 4], in pixels
    sizes: Tensor | None = None  # [B, 2]: the width and height of the images that those pixels are of

    def boxes_on(self, questions: Tensor, sizes: Tensor) -> Tensor:
        """The boxes [N, P, 4] of `questions` [N], scaled from their features' images to photos of `sizes` [N, 2]."""
        if self.sizes is None:
            return self.boxes[questions]
        return self.boxes[questions] * (sizes / self.sizes[questions]).repeat(1, 2)[:, None]


def pack_prior(prior: BoxPrior, question: Question) -> PackedPrior:
    """What a source gave as a row of SCHEMA, once that is checked and sums to 1."""
    weights, boxes = np.asarray(prior.weights, np.float32), np.asarray(prior.boxes, np.float32)
    if not boxes.size:
        weights, boxes = np.zeros((len(question.text.split()), 1), np.float32), np.zeros((1, 4), np.float32)
    shape = (len(question.text.split()), len(boxes))
    if weights.shape != shape or boxes.shape[1:] != (4,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise UserError(
            f"The prior of '{question.text}' needs boxes [P, 4] and weights {list(shape)} of 0 or more, "
            f"and has {list(boxes.shape)} and {list(weights.shape)}."
        )
    joint = weights if np.isclose(weights.sum(), 1) else weights / (weights.sum() or 1)
    size = (question.image.width, question.image.height)
    parts = {"joint": joint, "words": joint.sum(1), "regions": joint.sum(0), "boxes": boxes, "size": size}
    return {name: np.asarray(part, COLUMNS[name]).tobytes() for name, part in parts.items()}


def batch_priors(priors: Sequence[PackedPrior]) -> Priors:
    """Padded priors."""
    rows = [{name: np.frombuffer(part, COLUMNS[name]) for name, part in prior.items()} for prior in priors]
    most_words = max(len(row["words"]) for row in rows)
    most_regions = max(len(row["regions"]) for row in rows)
    joint = np.zeros((len(rows), most_words, most_regions), np.float32)
    words = np.zeros((len(rows), most_words), np.float32)
    regions = np.zeros((len(rows), most_regions), np.float32)
    boxes = np.zeros((len(rows), most_regions, 4), np.float32)
    for index, row in enumerate(rows):
        width, count = len(row["words"]), len(row["regions"])
        joint[index, :width, :count] = row["joint"].reshape(width, count)
        words[index, :width] = row["words"]
        regions[index, :count] = row["regions"]
        boxes[index, :count] = row["boxes"].reshape(count, 4)
    sizes = np.stack([row["size"] for row in rows])
    return Priors(*(torch.from_numpy(array) for array in (joint, words, regions, boxes, sizes)))
