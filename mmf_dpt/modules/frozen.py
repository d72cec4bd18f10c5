"""A hub model's linear layers, which keep a frozen weight in the form that their matmul reads.

Autocast would convert such a weight at every call, and a CPU's matmul would reorder it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmf_dpt.modules.int8 import Int8Matmul, is_int8_enabled
from mmf_dpt.modules.matmul import Matmul, fastest_matmul_class

# The prepared weights are a second copy, for which a larger model may have no room.
MOST_PREPARED_WEIGHTS = 10**9

_PREPARES = ContextVar("prepares", default=True)


class _Prepared(NamedTuple):
    """The `key` is the precision, and the state of the weights from which the `matmul` was made."""

    key: object
    matmul: Matmul


class PreparedLinear(nn.Linear):
    """`nn.Linear`, by a `Matmul` wherever its weights are frozen or final, and no gradient passes through it."""

    is_final = False  # Whether weights that could train no longer will, as in an `Answerer`.
    _prepared: _Prepared | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        matmul = self.matmul_for(inputs)
        return super().forward(inputs) if matmul is None else matmul(inputs.to(matmul.dtype))

    def matmul_for(self, inputs: Tensor) -> Matmul | None:
        """None where torch's own path is needed, or is as fast."""
        has_gradient = torch.is_grad_enabled()
        if any(weight.requires_grad for weight in self._weights()) and (has_gradient or not self.is_final):
            self._prepared = None  # Some optimizers change a weight and not its version.
            return None
        if (has_gradient and inputs.requires_grad) or not inputs.numel():
            return None
        return self.prepare()

    def _weights(self) -> list[Tensor]:
        return [self.weight] if self.bias is None else [self.weight, self.bias]

    def prepare(self) -> Matmul | None:
        """The matmul for the precision that is in use. It is made again when the weights have moved or changed."""
        device = self.weight.device
        is_mixed = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if is_mixed else self.weight.dtype
        if is_int8_enabled():
            dtype = torch.int8
        if dtype == self.weight.dtype and fastest_matmul_class(dtype, device) is Matmul:
            return None
        key = (dtype, [_weight_stamp(weight) for weight in self._weights()])
        if self._prepared is None or self._prepared.key != key:
            matmul = Int8Matmul(self) if dtype == torch.int8 else fastest_matmul_class(dtype, device)(dtype, self)
            self._prepared = _Prepared(key, matmul)
        return self._prepared.matmul

    def _load_from_state_dict(self, *arguments: Any) -> None:
        """Load, and drop what was prepared: a weight that was made in inference mode has no version."""
        self._prepared = None
        super()._load_from_state_dict(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": None}


def prepare_linears(network: nn.Module) -> None:
    """Make each plain linear layer of `network` a `PreparedLinear`, in place: its parameters and their ties stay."""
    layers = [module for module in network.modules() if type(module) is nn.Linear]
    if _PREPARES.get() and sum(layer.weight.numel() for layer in layers) <= MOST_PREPARED_WEIGHTS:
        for layer in layers:
            layer.__class__ = PreparedLinear


@contextmanager
def unprepared_linears() -> Iterator[None]:
    """Leave the networks that load meanwhile as they are. For one question, preparing costs more than it saves."""
    token = _PREPARES.set(False)
    try:
        yield
    finally:
        _PREPARES.reset(token)


def prepared_linears(network: nn.Module) -> list[PreparedLinear]:
    return [module for module in network.modules() if isinstance(module, PreparedLinear)]


def _weight_stamp(weight: Tensor) -> tuple[int, int | None]:
    """Changes when `weight` moves or is written to. One that was made in inference mode has no version."""
    return weight.data_ptr(), None if weight.is_inference() else getattr(weight, "_version", None)
