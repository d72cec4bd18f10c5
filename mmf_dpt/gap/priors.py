"""A question's prior on words x regions, and its two marginals.

Shape letters: B questions, W words of a question, P regions that the grounder saw.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.data.images.regions import Regions
from mmf_dpt.gap.grounder import Grounder, GrounderBatch
from mmf_dpt.modules.tensors import TensorGroup

# One question's prior as a row of a table. Each column is the bytes of a float16 array: [W, P], [W] and [P].
PackedPrior = Mapping[str, bytes]
SCHEMA = pa.schema({name: pa.binary() for name in ("joint", "words", "regions")})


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


@torch.no_grad()
def ground_questions(
    grounder: Grounder, questions: Sequence[str], images: Sequence[Regions], image_index: Sequence[int]
) -> list[NDArray[np.float32]]:
    """The prior [W, P] of each question on its image, `images[image_index[b]]`."""
    batch = GrounderBatch.of(grounder.tokenizer, questions, images, image_index)
    widths = [len(question.split()) for question in questions]
    priors = grounder.ground(batch.to(grounder.regions.weight.device), max(widths)).cpu().numpy()
    counts = [len(images[image].boxes) for image in image_index]
    return [prior[:width, :count] for prior, width, count in zip(priors, widths, counts, strict=True)]


def pack_prior(joint: NDArray[np.float32]) -> PackedPrior:
    """A prior [W, P] as a row of SCHEMA."""
    parts = {"joint": joint, "words": joint.sum(1), "regions": joint.sum(0)}
    return {name: part.astype(np.float16).tobytes() for name, part in parts.items()}


def batch_priors(priors: Sequence[PackedPrior], images: Sequence[Regions]) -> Priors:
    """Padded priors, each with the boxes of its image."""
    rows = [{name: np.frombuffer(part, np.float16) for name, part in prior.items()} for prior in priors]
    most_words = max(len(row["words"]) for row in rows)
    most_regions = max(len(row["regions"]) for row in rows)
    joint = np.zeros((len(rows), most_words, most_regions), np.float32)
    words = np.zeros((len(rows), most_words), np.float32)
    regions = np.zeros((len(rows), most_regions), np.float32)
    boxes = np.zeros((len(rows), most_regions, 4), np.float32)
    for index, (row, image) in enumerate(zip(rows, images, strict=True)):
        width, count = len(row["words"]), len(row["regions"])
        joint[index, :width, :count] = row["joint"].reshape(width, count)
        words[index, :width] = row["words"]
        regions[index, :count] = row["regions"]
        boxes[index, :count] = image.boxes[:count]
    sizes = np.array([[image.width, image.height] for image in images], np.float32)
    return Priors(*(torch.from_numpy(array) for array in (joint, words, regions, boxes, sizes)))
