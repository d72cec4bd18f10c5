"""The terms of equation 11, and those of the GAP paper's models. MMF's trainer sums a model's losses."""

from collections.abc import Mapping

from mmf.common.registry import registry
from torch import Tensor, nn

from mmf_dpt.dpt.losses import bce_loss, itm_loss, mlm_loss


@registry.register_loss("dpt_mlm")
class MlmLoss(nn.Module):
    def forward(self, batch: Mapping[str, Tensor], output: Mapping[str, Tensor]) -> Tensor:
        return mlm_loss(output["mlm_logits"], batch["targets"])


@registry.register_loss("dpt_bce")
class BceLoss(nn.Module):
    def forward(self, batch: Mapping[str, Tensor], output: Mapping[str, Tensor]) -> Tensor:
        return bce_loss(output["mlm_logits"], batch["targets"])


@registry.register_loss("dpt_rubi")
class RubiLoss(nn.Module):
    def forward(self, batch: Mapping[str, Tensor], output: Mapping[str, Tensor]) -> Tensor:
        return mlm_loss(output["question_logits"], batch["targets"])


@registry.register_loss("dpt_prior")
class PriorLoss(nn.Module):
    def forward(self, batch: Mapping[str, Tensor], output: Mapping[str, Tensor]) -> Tensor:
        return output["divergence"]


@registry.register_loss("dpt_itm")
class ItmLoss(nn.Module):
    def forward(self, batch: Mapping[str, Tensor], output: Mapping[str, Tensor]) -> Tensor:
        return itm_loss(output["itm_logits"], output["candidates"], batch["targets"])
