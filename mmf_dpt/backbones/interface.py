"""The one interface between the methods and the models that they run on.

Shape letters:
    B images      R regions or patches   D feature size   G tag tokens
    N texts       T tokens               A tokens asked for
    H hidden size W words of a question  V vocabulary
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.images.photos import PatchGrid

NO_INDEX = -1


@dataclass(frozen=True)
class RegionBatch:
    features: Tensor  # [B, R, D]
    boxes: Tensor  # [B, R, 4]: x1, y1, x2, y2 in pixels
    sizes: Tensor  # [B, 2]: width, height
    mask: Tensor  # [B, R]: true for real regions
    tag_ids: Tensor  # [B, G]: the tokens of all tags, one tag after the other
    tag_index: Tensor  # [B, G]: which tag a token is from; NO_INDEX for padding

    def blank(self) -> "RegionBatch":
        """Images without content: no tags, and one region of zeros that covers all."""
        boxes = torch.cat([torch.zeros_like(self.sizes), self.sizes], dim=1)[:, None].expand_as(self.boxes)
        regions = torch.zeros_like(self.features[:, :1]), boxes[:, :1], self.sizes, torch.ones_like(self.mask[:, :1])
        return RegionBatch(*regions, self.tag_ids[:, :0], self.tag_index[:, :0])


@dataclass(frozen=True)
class ImageStates:
    """The work on an image that no text changes."""

    states: Tensor  # [B, R, H]
    mask: Tensor  # [B, R]
    source: RegionBatch


@dataclass(frozen=True)
class TextBatch:
    ids: Tensor  # [N, T], padded on the right
    mask: Tensor  # [N, T]: true for real tokens
    word_index: Tensor  # [N, T]: which word of the question a token is from; NO_INDEX outside the question
    image_index: Tensor  # [N]: which of the B images a text is read against
    asked: Tensor  # [N, A]: the positions whose states are wanted


@dataclass(frozen=True)
class BackboneOutput:
    summary: Tensor  # [N, H]: a transformer's [CLS]
    states: Tensor  # [N, A, H]
    question: Tensor  # [N, H]: has not seen the image
    image: Tensor  # [N, H]: the mean of the encoded regions
    attention: Tensor  # [N, 1 + A, R]: the weight that the summary and each asked token put on each region


@dataclass(frozen=True)
class Site:
    """An attention that can be refined: what it ranges over, and the reasoning step where a model has several."""

    over: Literal["words", "regions", "joint"]
    step: int = 0


@dataclass(frozen=True)
class RefineContext:
    """What a gate may depend on, and what it takes to line a prior up with the attention."""

    question: Tensor  # [N, H]
    image: Tensor  # [N, H]
    texts: TextBatch
    images: ImageStates
    control: Tensor | None = None  # [N, H]: the step's state, in a model with several steps


class Refine(Protocol):
    def __call__(self, site: Site, log_attention: Tensor, mask: Tensor, context: RefineContext) -> Tensor:
        """Replace log-distributions [N, ..., S] over the S places that `mask` [N, S] allows."""


class WordHead(nn.Module):
    """An MLM head: a token's state [..., H] -> logits [..., V]."""

    def __init__(self, transform: nn.Module, decoder: nn.Linear) -> None:
        super().__init__()
        self.transform, self.decoder = transform, decoder

    def forward(self, states: Tensor) -> Tensor:
        return self.decoder(self.transform(states))


@dataclass(frozen=True)
class PretrainedHeads:
    """Fresh copies of the heads that came with the weights, or None for one that did not."""

    mlm: WordHead | None = None
    itm: nn.Module | None = None  # The summary [..., H] -> the log-odds of a match [...]


class Backbone(nn.Module, ABC):
    """Encodes an image once, then reads any number of texts against it."""

    options_class: ClassVar[type]
    sites: Sequence[Site] = (Site("regions"),)  # Where `read` calls `refine`, in order.
    tokenizer: Tokenizer
    hidden_size: int
    detector: str | None = None  # Whose features the weights were pre-trained on.

    def __init__(self) -> None:
        super().__init__()
        self.learned_tokens: nn.Embedding | None = None

    @classmethod
    @abstractmethod
    def load(cls, options: Any, feature_size: int) -> "Backbone":
        """Build the backbone that `options` describe, for features of this size."""

    @classmethod
    @abstractmethod
    def load_tokenizer(cls, options: Any) -> Tokenizer:
        """The tokenizer alone, for the data loader."""

    @classmethod
    def reads_photos(cls, options: Any) -> bool:
        """Known without its weights, so that a config is checked before they are fetched."""
        return False

    @classmethod
    def patch_grid(cls, options: Any) -> PatchGrid | None:
        """How the data loader cuts photos. None for a backbone that reads regions."""
        return None

    @abstractmethod
    def encode_images(self, images: RegionBatch) -> ImageStates: ...

    @abstractmethod
    def read(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput: ...

    @property
    @abstractmethod
    def words(self) -> nn.Embedding:
        """The vocabulary's vectors. A backbone reads them through `word_vectors`."""

    def add_tokens(self, count: int) -> None:
        """Learn `count` new tokens, even if the words are frozen. Their ids follow the tokenizer's."""
        self.learned_tokens = nn.Embedding(count, self.words.embedding_dim)
        nn.init.normal_(self.learned_tokens.weight, std=self.words.weight.std().item())

    def word_vectors(self, ids: Tensor) -> Tensor:
        """Context-free vectors [..., H] of tokens [...]."""
        if self.learned_tokens is None:
            return self.words(ids)
        first = self.tokenizer.size
        words, learned = self.words(ids.clamp(max=first - 1)), self.learned_tokens((ids - first).clamp(min=0))
        return torch.where(ids[..., None] < first, words, learned)

    def pretrained_heads(self) -> PretrainedHeads:
        return PretrainedHeads()

    def map_word_prior(self, prior: Tensor, texts: TextBatch) -> Tensor:
        """Share each word's weight [N, ..., W] equally among its tokens: [N, ..., T]."""
        words = torch.arange(prior.shape[-1], device=prior.device)
        belongs = (words[:, None] == texts.word_index[:, None, :]).to(prior.dtype)
        return torch.einsum("n...w,nwt->n...t", prior, belongs / belongs.sum(-1, keepdim=True).clamp(min=1))

    def map_box_prior(self, prior: Tensor, boxes: Tensor, images: ImageStates) -> Tensor:
        """Move weights [B, ..., P] on pixel `boxes` [B, P, 4] to the backbone's own regions: [B, ..., R].

        A region backbone shares its boxes with the prior, though it may read only the first of them.
        A backbone that reads patches overrides this.
        """
        count = images.mask.shape[1]
        kept = nn.functional.pad(prior, (0, count - prior.shape[-1]))
        return torch.einsum("b...r,br->b...r", kept, images.mask.to(prior.dtype))


def box_shares(boxes: Tensor, sizes: Tensor) -> Tensor:
    """x1, y1, x2, y2, width and height [B, R, 6] of pixel `boxes`, as shares of the images' `sizes` [B, 2]."""
    corners = boxes / sizes.repeat(1, 2)[:, None]
    return torch.cat([corners, corners[..., 2:] - corners[..., :2]], dim=-1)


def box_and_area(boxes: Tensor, sizes: Tensor) -> Tensor:
    """`box_shares`, and the area as a share of the image's: [B, R, 7]."""
    shares = box_shares(boxes, sizes)
    return torch.cat([shares, shares[..., 4:].prod(-1, keepdim=True)], dim=-1)


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    """The mean [N, H] of the `states` [N, S, H] that `mask` [N, S] marks; zero where it marks none."""
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
