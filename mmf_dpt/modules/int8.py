"""Matmuls in int8 on a CPU, by oneDNN, which torch ships with.

Shape letters: M rows, I input size, O output size.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.modules.matmul import Matmul

# A few features after GELU are very large. Each costs only its own group its resolution.
FEATURES_IN_A_GROUP = 768
SMALLEST_STEP = 1e-12

_IS_ENABLED = ContextVar("int8", default=False)


@contextmanager
def int8_matmuls(enabled: bool = True) -> Iterator[None]:
    """As `torch.autocast` is for half precision. It reaches only a `PreparedLinear`."""
    token = _IS_ENABLED.set(enabled)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


def is_int8_enabled() -> bool:
    return _IS_ENABLED.get()


def has_fast_int8(device: torch.device) -> bool:
    """Whether `Int8Matmul` can be used: on an x86 CPU with AVX2."""
    has_operators = all(hasattr(torch.ops.onednn, name) for name in ("qlinear_prepack", "qlinear_pointwise"))
    return device.type == "cpu" and has_operators and bool(torch.cpu.get_capabilities().get("avx2"))


def _largest_magnitudes(weight: Tensor) -> Tensor:
    """[O, I] -> [O]: what level 127 stands for in each row.

    Without VNNI, a CPU adds each two neighbours' products in 16 bits, which hold 255 * 128. So their sum counts too.
    """
    largest = weight.abs().amax(1)
    if any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni")):
        return largest
    pairs = F.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
    return largest.maximum(pairs.sum(2).abs().amax(1))


class _Int8Weight:
    """A `weight` [O, I], with a step of its own in each row."""

    def __init__(self, weight: Tensor) -> None:
        self.steps = (_largest_magnitudes(weight) / 127).clamp(min=SMALLEST_STEP)
        levels = (weight / self.steps[:, None]).round()
        self.packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.zero_points = torch.zeros_like(self.steps, dtype=torch.long)
        self.row_sums = levels.sum(1) * self.steps

    def add_product(self, inputs: Tensor, outputs: Tensor) -> None:
        """Add to `outputs` [M, O] the product with `inputs` [M, I], each row of which gets 256 levels of its own."""
        lowest = inputs.amin(1, keepdim=True).clamp(max=0)
        highest = inputs.amax(1, keepdim=True).clamp(min=0)
        steps = ((highest - lowest) / 254).clamp(min=SMALLEST_STEP)  # One level is spare, so that 0 can be one.
        zero_points = (-lowest / steps).ceil()
        levels = (inputs / steps).add_(zero_points + 0.5)
        levels = levels.to(torch.int16).to(torch.uint8)  # Twice as fast as in one step.
        product = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.steps, self.zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs.addcmul_(product.addcmul_(zero_points, self.row_sums, value=-1), steps)


class Int8Matmul(Matmul):
    """A `Matmul` whose inputs and outputs are in fp32. A row's result does not depend on the other rows."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(torch.float32, layer)
        self.groups = [_Int8Weight(group) for group in self.weight.split(FEATURES_IN_A_GROUP, dim=1)]

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        outputs = rows.new_zeros(len(rows), len(self.weight)) if self.bias is None else self.bias.repeat(len(rows), 1)
        for weight, features in zip(self.groups, rows.split(FEATURES_IN_A_GROUP, dim=1), strict=True):
            weight.add_product(features, outputs)
        return outputs.unflatten(0, inputs.shape[:-1])
