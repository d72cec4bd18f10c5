"""LoRA, by peft."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


def add_lora(network: nn.Module, rank: int, targets: Iterable[str], alpha: int | None = None) -> None:
    """Tune only adapters on the layers whose names end in `targets`. They are in fp32, whatever the network is in."""
    from peft import LoraConfig, inject_adapter_in_model

    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha or 2 * rank, target_modules=list(targets)), network)
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def is_adapter(parameter_name: str) -> bool:
    return ".lora_" in parameter_name


@contextmanager
def without_adapters(network: nn.Module) -> Iterator[None]:
    """Run `network` as it was before `add_lora`."""
    layers: list[Any] = [module for module in network.modules() if hasattr(module, "lora_A")]
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)
