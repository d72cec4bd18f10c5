"""The tensors that go into a backbone, and those that come out.

Shape letters:
    B images       R regions or patches   D feature size   G tag tokens
    N texts        T tokens               A output positions
    H hidden size  W words of a question  V vocabulary
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmf_dpt.modules.tensors import TensorGroup


@dataclass(frozen=True)
class TextBatch(TensorGroup):
    """N tokenized texts: the questions' prompts, or those with candidate answers filled in."""

    ids: Tensor  # [N, T], padded on the right
    mask: Tensor  # [N, T]: true for real tokens
    word_index: Tensor  # [N, T]: which word of the question a token is from; -1 outside the question
    question_index: Tensor  # [N]: which of the batch's questions a text is from
    image_index: Tensor  # [N]: which of the B images a text is about
    output_positions: Tensor  # [N, A]: the positions whose states are wanted


@dataclass(frozen=True)
class ImageBatch(TensorGroup, ABC):
    """B distinct images, as a backbone's processor prepares them."""

    sizes: Tensor  # [B, 2]: the width and height of the original images

    @abstractmethod
    def blank(self) -> "ImageBatch":
        """As many images without content, for calibration."""


@dataclass(frozen=True)
class Tags(TensorGroup):
    """The detector's names for each image's objects, tokenized. Tag r describes region r."""

    ids: Tensor  # [B, G]: the tokens of all tags, one tag after the other
    index: Tensor  # [B, G]: which tag a token is from; -1 for padding

    @classmethod
    def none(cls, images: int, device: torch.device) -> "Tags":
        empty = torch.zeros(images, 0, dtype=torch.long, device=device)
        return cls(empty, empty)


@dataclass(frozen=True)
class RegionBatch(ImageBatch):
    """Images as feature vectors with boxes: a detector's regions, a photo's patches, or an image tower's states."""

    features: Tensor  # [B, R, D], in float16
    boxes: Tensor  # [B, R, 4]: x1, y1, x2, y2 in pixels
    mask: Tensor  # [B, R]: true for real regions
    tags: Tags

    def blank(self) -> "RegionBatch":
        """No tags, and one region of zeros that covers the image."""
        whole_image = torch.cat([torch.zeros_like(self.sizes), self.sizes], dim=1)
        return replace(
            self,
            features=torch.zeros_like(self.features[:, :1]),
            boxes=whole_image[:, None].expand_as(self.boxes)[:, :1],
            mask=torch.ones_like(self.mask[:, :1]),
            tags=Tags.none(len(self.sizes), self.sizes.device),
        )


@dataclass(frozen=True)
class PhotoBatch(ImageBatch):
    """Photos that were scaled to one square."""

    pixels: Tensor  # [B, 3, side, side]: RGB from 0 to 255, in uint8

    @classmethod
    def of(cls, photos: Sequence[Image.Image], side: int) -> "PhotoBatch":
        """From RGB photos, each squeezed whole into the square."""
        scaled = np.stack([np.asarray(photo.resize((side, side), Image.Resampling.BICUBIC)) for photo in photos])
        sizes = torch.tensor([photo.size for photo in photos], dtype=torch.float32)
        return cls(sizes, torch.from_numpy(scaled).permute(0, 3, 1, 2).contiguous())

    def normalized(self, mean: Sequence[float] = (0.5,) * 3, std: Sequence[float] = (0.5,) * 3) -> Tensor:
        """The pixels in fp32, standardized by each channel's `mean` and `std` on a scale of 0 to 1."""
        pixels = self.pixels.float() / 255
        return (pixels - pixels.new_tensor(mean)[:, None, None]) / pixels.new_tensor(std)[:, None, None]

    def blank(self) -> "PhotoBatch":
        """Black photos."""
        return replace(self, pixels=torch.zeros_like(self.pixels))


@dataclass(frozen=True)
class ImageStates:
    """Encoded images: all the work on them that no text changes. A backbone may subclass it to keep more."""

    states: Tensor  # [B, R, H]
    mask: Tensor  # [B, R]: true for real states
    boxes: Tensor  # [B, R, 4]: the part of the image that each state stands for, in pixels
    sizes: Tensor  # [B, 2]: width, height
    tags: Tags | None = None

    @classmethod
    def of_regions(cls, states: Tensor, regions: RegionBatch) -> "ImageStates":
        """One state for each of `regions`."""
        return cls(states, regions.mask, regions.boxes, regions.sizes, regions.tags)

    def for_texts(self, texts: TextBatch) -> tuple[Tensor, Tensor]:
        """The states [N, R, H] and the mask [N, R] of each text's image."""
        states = self.states.index_select(0, texts.image_index)  # Unlike [], its gradient is repeatable on a CPU.
        return states, self.mask[texts.image_index]

    def all_tags(self) -> Tags:
        """The images' tags [B, G]. A photo has none."""
        return self.tags or Tags.none(len(self.sizes), self.sizes.device)

    def tags_for_texts(self, texts: TextBatch) -> Tags:
        """The tags [N, G] of each text's image."""
        tags = self.all_tags()
        return Tags(tags.ids[texts.image_index], tags.index[texts.image_index])


@dataclass(frozen=True)
class BackboneOutput:
    """What a backbone makes of N texts, each with its image."""

    pooled: Tensor  # [N, H]: one vector for text and image, such as a transformer's [CLS]
    states: Tensor  # [N, A, H]: those at the output positions
    question: Tensor  # [N, H]: a vector for the question that has not seen the image
    image: Tensor  # [N, H]: the mean of the image's states
    attention: Tensor  # [N, 1 + A, R]: the weight that `pooled` and each output position put on each image state
