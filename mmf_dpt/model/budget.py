"""What bounds a batch's memory: a budget of photos and tokens, and halving where that was still too much."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import TypeVar

import torch

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, is_out_of_memory

Item = TypeVar("Item")
Result = TypeVar("Result")

# By the device's type. BLIP's keys and values of a photo take 43 MB, and Qwen3-VL-4B's of a token 147 kB.
PHOTOS = {"cpu": 8, "cuda": 32}
TOKENS = {"cpu": 8192, "cuda": 16384}


@dataclass(frozen=True)
class Budget:
    """The most `photos` in one pass, and the most `tokens` of those and their prompts. A photo has `photo_tokens`."""

    photos: int
    tokens: int
    photo_tokens: int

    @classmethod
    def of(
        cls, photo_tokens: int, device: torch.device, photos: int | None = None, tokens: int | None = None
    ) -> "Budget":
        return cls(photos or PHOTOS[device.type], tokens or TOKENS[device.type], photo_tokens)

    def cut(self, images: Sequence[Hashable], lengths: Sequence[int], questions: float = inf) -> Iterator[slice]:
        """Stretches of up to so many `questions` that keep to it, given each one's image and its prompt's length.

        A question that is over the budget by itself is a stretch of its own.
        """
        start = tokens = 0
        photos: set[Hashable] = set()
        for place, (image, length) in enumerate(zip(images, lengths, strict=True)):
            is_new = image not in photos
            is_over = len(photos) + is_new > self.photos or tokens + length + is_new * self.photo_tokens > self.tokens
            if place > start and (is_over or place - start >= questions):
                yield slice(start, place)
                start, tokens, photos = place, 0, set()
            tokens += length + (image not in photos) * self.photo_tokens
            photos.add(image)
        if start < len(images):
            yield slice(start, len(images))


@dataclass
class Halving:
    """Does a batch's work in halves where it runs out of memory, and keeps to the size that fitted from then on."""

    advice: str  # For when one question is too much.
    most: float = inf

    def run(self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
        """The results of `work` on the `items`, or on their parts in order."""
        half = (len(items) + 1) // 2
        if len(items) <= self.most:
            try:
                return [work(items)]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(items) == 1:
                    raise UserError(f"There is not enough memory for even one question. {self.advice}") from error
            self.most = half
            notice(f"Out of memory on {len(items):,} questions, so it goes on with {half:,} at a time.")
            gc.collect()
        return self.run(work, items[:half]) + self.run(work, items[half:])
