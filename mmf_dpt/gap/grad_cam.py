"""Grad-CAM (Selvaraju et al., 2017) on a backbone's attention to the image: which patches speak for an answer.

Shape letters: N texts, T tokens, R image states.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.attention import Refine, RefineContext, Site


@dataclass
class _Tap:
    """A `Refine` that lets the gradient start at the attention [N, T, ..., R], after any other has refined it."""

    refine: Refine | None
    log_attention: Tensor | None = None

    def __call__(self, site: Site, log_attention: Tensor, mask: Tensor, context: RefineContext) -> Tensor:
        refined = self.refine(site, log_attention, mask, context) if self.refine else log_attention
        self.log_attention = refined.detach().requires_grad_()
        return self.log_attention


def grad_cam(network: nn.Module, answer_logits: Callable[[Refine], Tensor], refine: Refine | None = None) -> Tensor:
    """The map [N, T, R]: attention times the positive gradient of the answer's logit, in the mean over the heads.

    `answer_logits` runs the `network` with the hook that it is given, and returns one logit for each text.
    """
    tap = _Tap(refine)
    with _frozen(network), torch.enable_grad():
        logits = answer_logits(tap)
        assert tap.log_attention is not None
        # The gradient by the attention's logarithm is the attention times the gradient by the attention.
        [weighted] = torch.autograd.grad(logits.sum(), tap.log_attention)
    return weighted.clamp(min=0).flatten(2, -2).mean(2)


@contextmanager
def _frozen(network: nn.Module) -> Iterator[None]:
    """So that nothing below the attention is kept for a gradient."""
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    network.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)
