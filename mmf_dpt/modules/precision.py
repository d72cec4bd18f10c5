"""The device that a model runs on, and mixed precision there."""

import re
from contextlib import AbstractContextManager
from typing import Any

import torch

from mmf_dpt.errors import UserError, first_line
from mmf_dpt.modules.int8 import int8_matmuls

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def require_supported(key: str, device: object) -> None:
    """Refuse any but the CPU and NVIDIA's GPUs."""
    if not re.fullmatch(r"(cpu|cuda)(:\d+)?", str(device)):
        raise UserError(f"{key} cannot be '{device}'. mmf-dpt runs on cpu and on cuda.")


def choose_device(device: str | torch.device | None) -> torch.device:
    """The `device` that a caller names, or else a GPU if there is one."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    require_supported("The device", device)
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"torch cannot use the device {device}: {first_line(error)}") from error
    return torch.device(device)


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the device has bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if not torch.backends.mkldnn.is_available():  # As on Apple's CPUs, whose bf16 torch then does not use.
        return False
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class Precision:
    """A run's precision, with its loss scaler. `name` is one of `PRECISIONS`, or "auto" for bf16 where that is fast.

    For answering it may also be "int8".
    """

    def __init__(self, name: str, device: torch.device) -> None:
        if name == "auto":
            name = "bf16" if has_fast_bf16(device) else "fp32"
        self.name = name
        self.device = device
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.name == "fp16")

    def autocast(self) -> AbstractContextManager[object]:
        """The context for a forward pass. In fp32 it turns autocast off."""
        if self.name == "int8":
            return int8_matmuls()
        return torch.autocast(self.device.type, self.mixed_dtype, enabled=self.mixed_dtype is not None)

    @property
    def dtype(self) -> torch.dtype:
        """What a chat model's frozen weights are held in."""
        return PRECISIONS.get(self.name, torch.float32)

    @property
    def mixed_dtype(self) -> torch.dtype | None:
        """What autocast casts to. None in fp32."""
        return None if self.name == "fp32" else PRECISIONS[self.name]

    def save_scale_with(self, optimizer: torch.optim.Optimizer) -> None:
        """Make fp16's loss scale a part of the optimizer's state, so that a checkpoint has it."""

        def save_scale(_: object, state: dict[str, Any]) -> dict[str, Any]:
            return {**state, "loss_scale": self.scaler.state_dict()}

        def restore_scale(_: object, state: dict[str, Any]) -> None:
            if "loss_scale" in state:
                self.scaler.load_state_dict(state["loss_scale"])

        if self.scaler.is_enabled():
            optimizer.register_state_dict_post_hook(save_scale)
            optimizer.register_load_state_dict_pre_hook(restore_scale)
