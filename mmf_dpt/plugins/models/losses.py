"""The model's losses as MMF losses. MMF's trainer sums them."""

from collections.abc import Mapping
from typing import ClassVar

from mmf.common.registry import registry
from torch import Tensor, nn

from mmf_dpt.model.losses import LOSSES


class NamedLoss(nn.Module):
    """The loss `name` of a model's output."""

    name: ClassVar[str]

    def forward(self, batch: Mapping[str, Tensor], output: Mapping[str, Tensor]) -> Tensor:
        return LOSSES[self.name](output, batch["targets"])


for _name in LOSSES:
    registry.register_loss(_name)(type(f"NamedLoss_{_name}", (NamedLoss,), {"name": _name}))
