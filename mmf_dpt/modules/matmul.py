"""Linear layers in half precision, by the fastest operators that the device has."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# With fewer rows than this, reordering a weight for one product costs more than it saves.
ROWS_TO_REORDER = 1024


class Matmul:
    """Linear layers with one input, as one."""

    def __init__(self, dtype: torch.dtype, *parts: nn.Linear) -> None:
        self.weight = torch.cat([part.weight.to(dtype) for part in parts])
        self.bias = torch.cat([part.bias.to(dtype) for part in parts])

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight, self.bias)

    def plus(self, inputs: Tensor, residual: Tensor) -> Tensor:
        return self(inputs).add_(residual)

    def gelu(self, inputs: Tensor) -> Tensor:
        """On a GPU this is GELU's tanh form, which is within 5e-4 of it."""
        return torch._addmm_activation(self.bias, inputs, self.weight.T, use_gelu=True)


class OneDnnMatmul(Matmul):
    """By the operators that torch.compile uses on x86, with the weights in the order in which they are read."""

    def __init__(self, dtype: torch.dtype, *parts: nn.Linear) -> None:
        super().__init__(dtype, *parts)
        self.weight = _reordered(self.weight)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _product(inputs, self.weight, self.bias)

    def gelu(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "gelu", [], "none")


def _reordered(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, ROWS_TO_REORDER)


def _product(inputs: Tensor, reordered: Tensor, bias: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, reordered, bias, "none", [], "")


def has_one_dnn(dtype: torch.dtype, device: torch.device) -> bool:
    is_on = device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return is_on and dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("avx512_bf16", False)


class Linear(nn.Linear):
    """Trains through `OneDnnMatmul`'s operators where they are faster. They have no gradient of their own."""

    def forward(self, inputs: Tensor) -> Tensor:
        is_mixed = self.training and not torch.compiler.is_compiling() and torch.is_autocast_enabled("cpu")
        pays = is_mixed and inputs.dim() == 2 and len(inputs) >= ROWS_TO_REORDER
        if pays and has_one_dnn(dtype := torch.get_autocast_dtype("cpu"), inputs.device):
            return _WithGradient.apply(inputs.to(dtype), self.weight.to(dtype), self.bias.to(dtype))
        return super().forward(inputs)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, _reordered(weight), bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        return gradient @ weight, gradient.T @ inputs, gradient.sum(0)
