"""The losses, by the names in a config. Each takes a model's outputs by name, and the targets [B, C]."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from mmf_dpt.dpt.losses import bce_loss, itm_loss, mlm_loss

Loss = Callable[[Mapping[str, Tensor], Tensor], Tensor]


def _p2_loss(output: Mapping[str, Tensor], targets: Tensor) -> Tensor:
    return itm_loss(output["itm_logits"], output["candidates"], targets, output["is_verified"])


def _own_scores_loss(output: Mapping[str, Tensor], targets: Tensor) -> Tensor:
    """Each score of the user's learns as p2 does."""
    scores = output["own_logits"].unbind(2)
    return torch.stack([itm_loss(logits, output["candidates"], targets) for logits in scores]).sum()


LOSSES: dict[str, Loss] = {
    "dpt_mlm": lambda output, targets: mlm_loss(output["mlm_logits"], targets),
    "dpt_bce": lambda output, targets: bce_loss(output["mlm_logits"], targets),
    "dpt_itm": _p2_loss,
    "dpt_scores": _own_scores_loss,
    "dpt_rubi": lambda output, targets: mlm_loss(output["question_logits"], targets),
    "dpt_prior": lambda output, _: output["divergence"],
}
