"""A frozen linear layer by the fastest operator that the CPU has. Shape letters: M rows, I inputs, O outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

USUAL_ROWS = 1024  # That oneDNN lays a weight out for.

# They are private, so a later torch may lack them.
ONE_DNN_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight")
ONE_DNN_INSTRUCTIONS = {torch.float32: "avx512_f", torch.bfloat16: "avx512_bf16"}


class Matmul:
    """[M, I] -> [M, O], with the weights of `layer` converted to `dtype` once."""

    def __init__(self, dtype: torch.dtype, layer: nn.Linear) -> None:
        self.dtype = dtype
        self.weight = layer.weight.to(dtype)
        self.bias = None if layer.bias is None else layer.bias.to(dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight, self.bias)


class OneDnnMatmul(Matmul):
    """A `Matmul` by the operators that torch.compile uses on x86, with the weights in the order of their use."""

    def __init__(self, dtype: torch.dtype, layer: nn.Linear) -> None:
        super().__init__(dtype, layer)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, USUAL_ROWS)

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


def has_one_dnn(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether `OneDnnMatmul` can be used: on a CPU with AVX-512, in fp32, or in bf16 if that is in hardware."""
    is_enabled = device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    has_operators = all(hasattr(torch.ops.mkldnn, name) for name in ONE_DNN_OPERATORS)
    has_instructions = dtype in ONE_DNN_INSTRUCTIONS and torch.cpu.get_capabilities().get(ONE_DNN_INSTRUCTIONS[dtype])
    return is_enabled and has_operators and bool(has_instructions)


def fastest_matmul_class(dtype: torch.dtype, device: torch.device) -> type[Matmul]:
    """In fp32 torch's own matmul is MKL's, which oneDNN beats only with AVX-512 on another maker's CPU."""
    suits_mkl = dtype == torch.float32 and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
    return OneDnnMatmul if has_one_dnn(dtype, device) and not suits_mkl else Matmul
