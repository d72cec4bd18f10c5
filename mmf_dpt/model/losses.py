"""The losses, by the names in a config. Each takes a model's outputs by name, and the targets [B, C]."""

from collections.abc import Callable, Mapping

from torch import Tensor

from mmf_dpt.dpt.losses import bce_loss, itm_loss, mlm_loss

Loss = Callable[[Mapping[str, Tensor], Tensor], Tensor]

LOSSES: dict[str, Loss] = {
    "dpt_mlm": lambda output, targets: mlm_loss(output["mlm_logits"], targets),
    "dpt_bce": lambda output, targets: bce_loss(output["mlm_logits"], targets),
    "dpt_itm": lambda output, targets: itm_loss(output["itm_logits"], output["candidates"], targets),
    "dpt_rubi": lambda output, targets: mlm_loss(output["question_logits"], targets),
    "dpt_prior": lambda output, _: output["divergence"],
}
