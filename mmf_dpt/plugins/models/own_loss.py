"""A base for MMF models that compute their own loss."""

from collections.abc import Mapping
from typing import Any

from mmf.models.base_model import BaseModel
from torch import Tensor, nn


class OwnLossModel(BaseModel):
    """A model whose `forward` gives its "losses", so that MMF builds none."""

    def init_losses(self) -> None:
        pass

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Past MMF's own, which would warn of such a model at every step."""
        return nn.Module.__call__(self, batch)

    @staticmethod
    def named_loss(batch: Mapping[str, Any], name: str, loss: Tensor) -> dict[str, Tensor]:
        """`loss`, under the key by which MMF logs it."""
        return {f"{batch['dataset_type']}/{batch['dataset_name']}/{name}": loss}
