"""The hook by which a method changes a backbone's attention. Shape letters as in `batches`, with S keys."""

from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from mmf_dpt.backbones.batches import ImageStates, TextBatch


@dataclass(frozen=True)
class Site:
    """An attention that can be refined: what it ranges over, and the reasoning step where a model has several."""

    over: Literal["words", "regions", "joint"]
    step: int = 0


@dataclass(frozen=True)
class RefineContext:
    """What a gate may depend on, and what it takes to line a prior up with the attention."""

    question: Tensor  # [N, H]: has not seen the image
    image: Tensor  # [N, H]: the mean of the image's states
    texts: TextBatch
    images: ImageStates
    control: Tensor | None = None  # [N, H]: the step's state, in a model with several steps
    query_mask: Tensor | None = None  # [N, T]: for an attention [N, T, ..., S], the queries that are not padding


class Refine(Protocol):
    """A function that a backbone calls at each of its `sites`."""

    def __call__(self, site: Site, log_attention: Tensor, mask: Tensor, context: RefineContext) -> Tensor:
        """Replace log-distributions [N, ..., S] over the S keys that `mask` [N, S] allows."""


def refined_softmax(logits: Tensor, mask: Tensor, site: Site, context: RefineContext, refine: Refine | None) -> Tensor:
    """The attention [N, ..., S] in fp32: the softmax of `logits` over the keys that `mask` [N, S] allows, refined."""
    allowed = broadcast_over_middle(mask, logits.ndim)
    log_attention = logits.float().masked_fill(~allowed, torch.finfo(torch.float32).min).log_softmax(-1)
    if refine is not None:
        log_attention = refine(site, log_attention, mask, context)
    return log_attention.exp() * allowed


def broadcast_over_middle(values: Tensor, dimensions: int) -> Tensor:
    """[N, S] or [N] as [N, 1, ..., S] with so many `dimensions`, to be shared by heads, queries and glimpses."""
    middle = [1] * (dimensions - 2)
    return values.view(len(values), *middle, -1)
