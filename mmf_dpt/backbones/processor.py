"""Processors: a backbone's way from text and images to its tensors.

A processor has no weights and can be pickled. The dataset and `Answerer` call the same one.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from mmf_dpt.backbones.batches import ImageBatch, PhotoBatch, RegionBatch, Tags
from mmf_dpt.backbones.prompts import Prompt, PromptBuilder
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.modules.tensors import NO_INDEX, length_mask, pad_rows


class Processor(ABC):
    """Frames text as BERT does, unless a subclass overrides that. Each subclass batches one kind of image."""

    reads_photos: ClassVar[bool]
    tower: ImageTower | None = None  # If set, photos go through it first, and `batch_images` gets its states.
    dtype = torch.float32  # The run's precision, for a backbone that holds its frozen weights in that.

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    @property
    def key(self) -> list[str]:
        """Stands for its text methods in the keys of cached prompts."""
        return [type(self).encode_prompts.__qualname__, self.tokenizer.key]

    @property
    def photo_tokens(self) -> int:
        """For a backbone that holds keys and values of each photo in a batch: how many tokens one has at most."""
        return 0

    def encode_questions(self, questions: Sequence[str]) -> list[Prompt]:
        """The baseline's prompts, which have no blank."""
        return PromptBuilder(self.tokenizer, 0).plain(questions)

    def encode_prompts(
        self, questions: Sequence[str], declarations: Sequence[str], form: str, answer_length: int
    ) -> list[Prompt]:
        """Prompts of one `form`, with room for `answer_length` tokens in the blank."""
        return PromptBuilder(self.tokenizer, answer_length, form).declared(questions, declarations)

    def encode_answers(self, answers: Sequence[str]) -> list[list[int]]:
        """Each answer's token ids as it stands in the blank, after a space."""
        encodings = self.tokenizer.encode([f" {answer}" for answer in answers])
        return [encoding.ids or [self.tokenizer.unk_id] for encoding in encodings]

    def encode_replies(self, answers: Sequence[str]) -> list[list[int]]:
        """Each answer's token ids as a decoder writes it."""
        return self.encode_answers(answers)

    def reply_as_answer(self, tokens: list[int]) -> list[int]:
        """What a decoder wrote, as it stands in the blank."""
        return tokens

    @abstractmethod
    def batch_images(self, images: Sequence[Any]) -> ImageBatch:
        """The input of the backbone's `encode_images`, from upright RGB photos or from `Regions`."""


class RegionProcessor(Processor):
    """For a backbone that reads a detector's regions and their tags."""

    reads_photos: ClassVar[bool] = False

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        self._tag_ids: dict[str, list[int]] = {}

    def batch_images(self, images: Sequence[Regions]) -> RegionBatch:
        return batch_regions(images, self._batch_tags(images))

    def _batch_tags(self, images: Sequence[Regions]) -> Tags:
        new_tags = list({tag for image in images for tag in image.tags if tag not in self._tag_ids})
        for tag, encoding in zip(new_tags, self.tokenizer.encode(new_tags), strict=True):
            self._tag_ids[tag] = encoding.ids
        ids, indices = [], []
        for image in images:
            tokens = [self._tag_ids[tag] for tag in image.tags]
            ids.append([token for tag in tokens for token in tag])
            indices.append([index for index, tag in enumerate(tokens) for _ in tag])
        return Tags(pad_rows(ids), pad_rows(indices, NO_INDEX))


class PhotoProcessor(Processor):
    """For a backbone that reads photos, scaled to a square of `size` pixels."""

    reads_photos = True

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        super().__init__(tokenizer)
        self.size = size

    def batch_images(self, images: Sequence[Image.Image]) -> PhotoBatch:
        return PhotoBatch.of(images, self.size)


class TowerProcessor(Processor):
    """For a backbone that reads the states of a frozen image `tower`. A run computes them once for each photo."""

    reads_photos = True

    def __init__(self, tokenizer: Tokenizer, tower: ImageTower) -> None:
        super().__init__(tokenizer)
        self.tower = tower

    def batch_images(self, images: Sequence[Regions]) -> RegionBatch:
        return batch_regions(images)


def batch_regions(images: Sequence[Regions], tags: Tags | None = None) -> RegionBatch:
    """The images' regions, padded to the batch's longest and no further."""
    counts = [len(image.features) for image in images]
    first = images[0].features
    features = np.zeros((len(images), max(counts), first.shape[1]), first.dtype)
    boxes = np.zeros((len(images), max(counts), 4), np.float32)
    for row, (image, count) in enumerate(zip(images, counts, strict=True)):
        features[row, :count] = image.features
        boxes[row, :count] = image.boxes
    return RegionBatch(
        sizes=torch.tensor([[image.width, image.height] for image in images], dtype=torch.float32),
        features=torch.from_numpy(features),
        boxes=torch.from_numpy(boxes),
        mask=length_mask(torch.tensor(counts), max(counts)),
        tags=tags or Tags.none(len(images), torch.device("cpu")),
    )
