"""A config's layers, in the order of their merging: each file after its includes, and the command line last.

A rule that weighs one option against another asks which was set later, and never where it was typed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig, OmegaConf

from mmf_dpt.options import leaves

LIMITS = ("training.max_updates", "training.max_epochs")


@dataclass(frozen=True)
class Layer:
    """The values that one file or the command line sets, by dotted key."""

    values: Mapping[str, object]
    is_shipped: bool = False  # With mmf-dpt.

    @classmethod
    def of(cls, config: DictConfig, is_shipped: bool = False) -> "Layer":
        content: Any = OmegaConf.to_container(config)
        return cls(dict(leaves(content)), is_shipped)

    def sets(self, key: str) -> bool:
        """Whether it sets `key`, or any option in that section."""
        return any(own == key or own.startswith(f"{key}.") for own in self.values)


@dataclass
class Layers:
    """All layers above MMF's own defaults."""

    layers: list[Layer] = field(default_factory=list)

    def place(self, key: str) -> int:
        """The number of the last layer that sets `key`, or -1."""
        return max((number for number, layer in enumerate(self.layers) if layer.sets(key)), default=-1)

    def is_set_by_the_user(self, key: str) -> bool:
        """Whether a layer that is not ours has the last word on `key`."""
        return self.place(key) >= 0 and not self.layers[self.place(key)].is_shipped

    def keys_since(self, key: str) -> set[str]:
        """The keys that are set together with `key`, or after it."""
        return {own for layer in self.layers[max(self.place(key), 0) :] for own in layer.values}

    def keep_the_later_limit(self, config: DictConfig) -> None:
        """Of max_updates and max_epochs, the later replaces the earlier. Two that are set together both hold."""
        earlier, later = sorted(LIMITS, key=self.place)
        if self.place(earlier) == self.place(later) or OmegaConf.select(config, later) is None:
            return
        for key, value in Layer.of(config).values.items():
            if isinstance(value, str) and f"${{{earlier}}}" in value:  # A schedule's length may follow it.
                OmegaConf.update(config, key, OmegaConf.select(config, key))
        OmegaConf.update(config, earlier, None)

    def drop_params_of_a_replaced_type(self, config: DictConfig, section: str) -> None:
        """Keep our `params` out of an optimizer or a scheduler of another type than ours. Only `lr` suits any."""
        key = f"{section}.type"
        ours = [layer.values[key] for layer in self.layers if layer.is_shipped and key in layer.values]
        params = OmegaConf.select(config, f"{section}.params")
        if not ours or ours[-1] == OmegaConf.select(config, key) or not OmegaConf.is_dict(params):
            return
        for name in list(params):
            if name != "lr" and self.layers[self.place(f"{section}.params.{name}")].is_shipped:
                del params[name]
