"""LoRA, by peft."""

from collections.abc import Iterable

from torch import nn


def add_lora(network: nn.Module, rank: int, targets: Iterable[str]) -> None:
    """Tune only adapters on the layers whose names end in `targets`. They are in fp32, whatever the network is in."""
    from peft import LoraConfig, inject_adapter_in_model

    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=list(targets)), network)
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
