"""LoRA, by peft."""

import re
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


def adapted_layers(network: nn.Module) -> dict[str, Any]:
    """peft's layers, by their names."""
    return {name: module for name, module in network.named_modules() if hasattr(module, "lora_A")}


def merge_lora(network: nn.Module) -> None:
    """Put each adapter into the weight that it adapts, which leaves plain layers."""
    for name, layer in adapted_layers(network).items():
        plain = layer.get_base_layer()
        plain.weight = nn.Parameter(plain.weight + layer.get_delta_weight("default").to(plain.weight), False)
        network.set_submodule(name, plain)


@contextmanager
def without_adapters(network: nn.Module) -> Iterator[None]:
    """Run `network` as it was before `add_lora`."""
    layers = adapted_layers(network).values()
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)


def upper_linears(network: nn.Module, tuned_layers: int | None) -> list[str]:
    """The names of the linear layers in the upper `tuned_layers`."""
    linear = [name for name, module in network.named_modules() if isinstance(module, nn.Linear)]
    layer_of = {name: int(match[1]) for name in linear if (match := re.search(r"\.(\d+)\.", name))}
    lowest = max(layer_of.values()) + 1 - tuned_layers if tuned_layers else 0
    return [name for name, layer in layer_of.items() if layer >= lowest]
