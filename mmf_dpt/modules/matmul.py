"""Linear layers in half precision, by the fastest operators that the device has.

Shape letters: M rows, I input size, O output size.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# With fewer rows than this, reordering a weight for one matmul costs more than it saves.
ROWS_TO_REORDER = 1024

# They are private, so a later torch may lack them.
ONE_DNN_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight")


class Matmul:
    """One matmul [M, I] -> [M, O] for linear `layers` that read the same input. Their outputs are concatenated."""

    def __init__(self, dtype: torch.dtype, *layers: nn.Linear) -> None:
        self.weight = torch.cat([layer.weight.to(dtype) for layer in layers])
        self.bias = torch.cat([layer.bias.to(dtype) for layer in layers])

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight, self.bias)

    def with_residual(self, inputs: Tensor, residual: Tensor) -> Tensor:
        """The output plus `residual` [M, O]."""
        return self(inputs).add_(residual)

    def with_gelu(self, inputs: Tensor) -> Tensor:
        """GELU of the output. On a GPU this is GELU's tanh form, which is within 5e-4 of it."""
        if not hasattr(torch, "_addmm_activation"):
            return F.gelu(self(inputs))
        return torch._addmm_activation(self.bias, inputs, self.weight.T, use_gelu=True)


class OneDnnMatmul(Matmul):
    """A `Matmul` by the operators that torch.compile uses on x86, with the weights in the order of their use."""

    def __init__(self, dtype: torch.dtype, *layers: nn.Linear) -> None:
        super().__init__(dtype, *layers)
        self.weight = _reorder_weight(self.weight)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _one_dnn_linear(inputs, self.weight, self.bias)

    def with_gelu(self, inputs: Tensor) -> Tensor:
        """GELU of the output."""
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "gelu", [], "none")


def _reorder_weight(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, ROWS_TO_REORDER)


def _one_dnn_linear(inputs: Tensor, reordered_weight: Tensor, bias: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, reordered_weight, bias, "none", [], "")


def has_one_dnn(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether `OneDnnMatmul` can be used: in bf16, on a CPU that has it in hardware."""
    is_enabled = device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    is_enabled = is_enabled and all(hasattr(torch.ops.mkldnn, name) for name in ONE_DNN_OPERATORS)
    return is_enabled and dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("avx512_bf16", False)


class Linear(nn.Linear):
    """`nn.Linear`, which trains through `OneDnnMatmul`'s operators where they are faster."""

    def forward(self, inputs: Tensor) -> Tensor:
        """[..., I] -> [..., O]."""
        trains_in_autocast = self.training and not torch.compiler.is_compiling() and torch.is_autocast_enabled("cpu")
        if trains_in_autocast and inputs.dim() == 2 and len(inputs) >= ROWS_TO_REORDER:
            dtype = torch.get_autocast_dtype("cpu")
            if has_one_dnn(dtype, inputs.device):
                return _OneDnnLinear.apply(inputs.to(dtype), self.weight.to(dtype), self.bias.to(dtype))
        return super().forward(inputs)


class _OneDnnLinear(torch.autograd.Function):
    """oneDNN's linear operator, with the gradient that it lacks."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _one_dnn_linear(inputs, _reorder_weight(weight), bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        input_gradient = gradient @ weight
        weight_gradient = gradient.T @ inputs
        bias_gradient = gradient.sum(0)
        return input_gradient, weight_gradient, bias_gradient
