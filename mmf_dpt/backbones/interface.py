"""The one interface between the methods and the models that they run on. Shape letters as in `batches`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.attention import Refine, Site
from mmf_dpt.backbones.batches import BackboneOutput, ImageBatch, ImageStates, TextBatch
from mmf_dpt.backbones.checkpoints.heads import WordHead
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.decoder import AnswerDecoder
from mmf_dpt.backbones.processor import Processor
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.files.pins import copy_source

Options = TypeVar("Options")
Images = TypeVar("Images", bound=ImageBatch)


@dataclass(frozen=True)
class PretrainedHeads:
    """Fresh copies of the heads that came with the weights, or None for one that did not."""

    mlm: WordHead | None = None
    itm: nn.Module | None = None  # `pooled` [..., H] -> the log-odds of a match [...]


class Backbone(nn.Module, ABC, Generic[Options, Images]):
    """A model of text and image. It encodes an image once, and then any number of texts against it."""

    # The dataclass of its config section.
    options_class: ClassVar[type]
    # The options that name a file, a folder or a hub model. A checkpoint pins them, and an export holds them.
    source_options: ClassVar[Sequence[str]] = ("weights", "tokenizer")
    # Whether `load` gives every frozen parameter its value from `weights`. A checkpoint then leaves those out.
    frozen_are_pretrained: ClassVar[bool] = False
    # Whether `export` writes those weights too, so that an export's own tensors leave them out.
    export_has_weights: ClassVar[bool] = False
    # Whether p1 can read the blank. A causal model cannot see past it.
    reads_blank: ClassVar[bool] = True
    # What changes in its options when its pretrained weights answer as they are.
    zero_shot_options: ClassVar[Mapping[str, object]] = {}
    # Whether its weights have an `answer_decoder`, and so can answer with no list.
    comes_with_decoder: ClassVar[bool] = False
    # Whether its pictures come from Grad-CAM at its one site, as its attention there does not show what it used.
    is_pictured_by_grad_cam: ClassVar[bool] = False
    # Whether all its published weights have seen Visual Genome and COCO. Those that name a `detector` have.
    saw_benchmark_photos: ClassVar[bool] = False

    sites: Sequence[Site] = (Site("regions"),)  # Where `forward` calls `refine`, in order.
    detector: str | None = None  # Whose features the weights were pretrained on.

    def __init__(self, options: Options, processor: Processor, hidden_size: int) -> None:
        super().__init__()
        self.options = options
        self.processor = processor
        self.hidden_size = hidden_size
        self.learned_tokens: nn.Embedding | None = None
        self.answer_decoder: AnswerDecoder | None = None  # If set, it gives p1 in place of an MLM head.

    @classmethod
    @abstractmethod
    def load_processor(cls, options: Options) -> Processor:
        """What turns its texts and images into tensors."""

    @classmethod
    @abstractmethod
    def load(cls, options: Options, processor: Processor, feature_size: int) -> "Backbone":
        """The backbone with its pretrained weights, for regions of `feature_size`. That is 0 if it reads photos."""

    @property
    @abstractmethod
    def word_embeddings(self) -> nn.Embedding:
        """The vocabulary's vectors. `forward` reads them through `embed_tokens`."""

    @abstractmethod
    def encode_images(self, images: Images) -> ImageStates:
        """The work on each image that all its questions and candidates share."""

    @abstractmethod
    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        """Encode each text against its image."""

    def forward_filled(
        self, texts: TextBatch, images: ImageStates, prompts: BackboneOutput, refine: Refine | None = None
    ) -> BackboneOutput:
        """The same for prompts with an answer filled in. Override it to reuse some of `prompts`, their own output."""
        return self(texts, images, refine)

    @classmethod
    def load_tower(cls, options: Options) -> ImageTower | None:
        """The frozen image tower that its weights have, if any. GAP's grounder can read its states."""
        return cls.load_processor(options).tower

    @classmethod
    def needs_photos(cls, options: Options) -> bool:
        """Whether it reads photos, and not regions. Override it to have a config checked before any download."""
        return cls.load_processor(options).reads_photos

    @classmethod
    def recognize(cls, checkpoint: PretrainedCheckpoint) -> int | None:
        """The `feature_size` for `checkpoint`, or None if that is not one of this backbone's. For zero-shot use."""
        return None

    def try_out(self) -> None:
        """Called once it is on its device, to refuse a model that cannot run there before any question waits."""

    def pretrained_heads(self) -> PretrainedHeads:
        """The MLM and ITM heads that came with the weights."""
        return PretrainedHeads()

    def sources(self) -> dict[str, str]:
        """The `source_options` that are set, with their values."""
        values = vars(self.options)
        return {name: values[name] for name in self.source_options if values.get(name)}

    def export(self, folder: Path) -> dict[str, Path | None]:
        """Write all that `load` reads into `folder`. Returns the new values of the `source_options`."""
        copies: dict[str, Path | None] = {}
        for name, source in self.sources().items():
            if name == "tokenizer":
                copies[name] = self.processor.tokenizer.save(folder / name)
            else:
                copies[name] = copy_source(source, folder / name)
        return copies

    def add_tokens(self, count: int) -> None:
        """Learn `count` new tokens, even if the words are frozen. Their ids follow the tokenizer's."""
        self.learned_tokens = nn.Embedding(count, self.word_embeddings.embedding_dim)
        nn.init.normal_(self.learned_tokens.weight, std=self.word_embeddings.weight.std().item())

    def embed_tokens(self, ids: Tensor) -> Tensor:
        """The context-free vectors [..., H] of tokens [...], learned ones included."""
        if self.learned_tokens is None:
            return self.word_embeddings(ids)
        first_learned = self.processor.tokenizer.size
        words = self.word_embeddings(ids.clamp(max=first_learned - 1))
        learned = self.learned_tokens((ids - first_learned).clamp(min=0))
        return torch.where(ids[..., None] < first_learned, words, learned)

    def map_word_prior(self, prior: Tensor, texts: TextBatch) -> Tensor:
        """Share each word's weight [N, ..., W] equally among its tokens: [N, ..., T]."""
        words = torch.arange(prior.shape[-1], device=prior.device)
        belongs = (words[:, None] == texts.word_index[:, None, :]).to(prior.dtype)
        shares = belongs / belongs.sum(-1, keepdim=True).clamp(min=1)
        return torch.einsum("n...w,nwt->n...t", prior, shares)

    def map_box_prior(self, prior: Tensor, boxes: Tensor, texts: TextBatch, images: ImageStates) -> Tensor:
        """Move weights [N, ..., P] on pixel `boxes` [N, P, 4] to the states of each text's image: [N, ..., R].

        A region backbone has the prior's own boxes, though it may read only the first of them.
        One that reads photos gives each patch the share of a box that lies in it.
        """
        mask = images.mask[texts.image_index]
        if self.processor.reads_photos:
            shares = _overlap_shares(boxes, images.boxes[texts.image_index], mask)
            return torch.einsum("n...p,npr->n...r", prior, shares.to(prior.dtype))
        kept = nn.functional.pad(prior, (0, mask.shape[1] - prior.shape[-1]))
        return torch.einsum("n...r,nr->n...r", kept, mask.to(prior.dtype))


def _overlap_shares(boxes: Tensor, patches: Tensor, mask: Tensor) -> Tensor:
    """How each of `boxes` [N, P, 4] divides among the `patches` [N, R, 4] that `mask` marks: [N, P, R]."""
    top_left = boxes[:, :, None, :2].maximum(patches[:, None, :, :2])
    bottom_right = boxes[:, :, None, 2:].minimum(patches[:, None, :, 2:])
    overlap = (bottom_right - top_left).clamp(min=0).prod(-1) * mask[:, None]
    return overlap / overlap.sum(-1, keepdim=True).clamp(min=torch.finfo(overlap.dtype).tiny)
