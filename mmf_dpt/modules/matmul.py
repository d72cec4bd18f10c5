"""Linear layers by the fastest operators that the device has.

Shape letters: M rows, I input size, O output size.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# With fewer rows than this, reordering a weight for one matmul costs more than it saves.
ROWS_TO_REORDER = 1024
FEW_ROWS = range(2, 161)  # Where `FewRowsMatmul` uses oneDNN.

# They are private, so a later torch may lack them.
ONE_DNN_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight")
ONE_DNN_INSTRUCTIONS = {torch.float32: "avx512_f", torch.bfloat16: "avx512_bf16"}


class Matmul:
    """One matmul [M, I] -> [M, O] for linear `layers` that read the same input. Their outputs are concatenated."""

    def __init__(self, dtype: torch.dtype, *layers: nn.Linear) -> None:
        self.dtype = dtype
        self.weight = _joined([layer.weight for layer in layers], dtype)
        self.bias = None if layers[0].bias is None else _joined([layer.bias for layer in layers], dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight, self.bias)

    def with_residual(self, inputs: Tensor, residual: Tensor) -> Tensor:
        """The output plus `residual` [M, O]."""
        return self(inputs).add_(residual)

    def with_gelu(self, inputs: Tensor) -> Tensor:
        """GELU of the output. On a GPU this is GELU's tanh form, which is within 5e-4 of it."""
        if self.bias is None or inputs.dim() != 2 or not hasattr(torch, "_addmm_activation"):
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


class FewRowsMatmul(Matmul):
    """A `Matmul` that uses oneDNN only for few rows, as a decoder has, and torch's own for many."""

    def __init__(self, dtype: torch.dtype, *layers: nn.Linear) -> None:
        super().__init__(dtype, *layers)
        self._reordered_weight = _reorder_weight(self.weight)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.shape[:-1].numel() in FEW_ROWS:
            return _one_dnn_linear(inputs, self._reordered_weight, self.bias)
        return super().__call__(inputs)

    def with_gelu(self, inputs: Tensor) -> Tensor:
        """GELU of the output."""
        return F.gelu(self(inputs))


def _joined(tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """One tensor alone is not copied, unless it is converted."""
    return tensors[0].to(dtype) if len(tensors) == 1 else torch.cat([tensor.to(dtype) for tensor in tensors])


def _reorder_weight(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, ROWS_TO_REORDER)


def _one_dnn_linear(inputs: Tensor, reordered_weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, reordered_weight, bias, "none", [], "")


def has_one_dnn(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether `OneDnnMatmul` can be used: on a CPU with AVX-512, in fp32, or in bf16 if that is in hardware."""
    return dtype in ONE_DNN_INSTRUCTIONS and _has_one_dnn_with(ONE_DNN_INSTRUCTIONS[dtype], device)


def _has_one_dnn_with(instructions: str, device: torch.device) -> bool:
    is_enabled = device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    has_operators = all(hasattr(torch.ops.mkldnn, name) for name in ONE_DNN_OPERATORS)
    return is_enabled and has_operators and torch.cpu.get_capabilities().get(instructions, False)


def infers_on_amx(*inputs: Tensor) -> bool:
    """Whether `inputs` are in bf16 on a CPU with Intel's matrix unit, and need no gradient."""
    are_suited = all(each.is_cpu and each.dtype == torch.bfloat16 and not each.requires_grad for each in inputs)
    return are_suited and bool(torch.cpu.get_capabilities().get("amx_bf16"))


def fastest_matmul_class(dtype: torch.dtype, device: torch.device) -> type[Matmul]:
    """In fp32 torch's own matmul is MKL's. For many rows, oneDNN beats it only with AVX-512 on another maker's CPU."""
    suits_mkl = dtype == torch.float32 and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
    if has_one_dnn(dtype, device) and not suits_mkl:
        return OneDnnMatmul
    if dtype == torch.float32 and _has_one_dnn_with("avx2", device):
        return FewRowsMatmul
    return Matmul


def fastest_matmul(dtype: torch.dtype, *layers: nn.Linear) -> Matmul:
    """The `Matmul` for `layers` on their device."""
    return fastest_matmul_class(dtype, layers[0].weight.device)(dtype, *layers)


def weight_stamp(weight: Tensor) -> tuple[int, int | None]:
    """Changes when `weight` moves or is written to. One that was made in inference mode has no version."""
    return weight.data_ptr(), None if weight.is_inference() else getattr(weight, "_version", None)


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
