"""A frozen image tower: the part of a backbone whose output depends on the photo alone, and so can be cached."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import nn

from mmf_dpt.backbones.batches import ImageBatch, ImageStates, PhotoBatch
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.files.pins import Pin, copy_source
from mmf_dpt.modules.frozen import prepare_linears
from mmf_dpt.modules.reuse import kept_outputs, photo_bytes
from mmf_dpt.sequences import batched


class ImageTower(ABC):
    """The pretrained network in `source`, on photos of `size` x `size` pixels.

    The network is loaded on first use, which a run with a full cache never comes to, and is not pickled.
    """

    dtype: ClassVar[torch.dtype] = torch.float16  # Of its states in the cache.

    def __init__(self, source: str, size: int) -> None:
        self.source = source
        self.size = size

    @abstractmethod
    def load(self) -> nn.Module:
        """The network, with its weights from `source`."""

    def batch(self, photos: Sequence[Image.Image]) -> ImageBatch:
        """The input of `forward`."""
        return PhotoBatch.of(photos, self.size)

    @abstractmethod
    def forward(self, network: Any, photos: Any) -> ImageStates:
        """What the `network` of `load` makes of `photos`."""

    @cached_property
    def key(self) -> list[object]:
        """Stands for the tower in its cache: its class, the revision or checksum of its weights, and the size."""
        return [type(self).__qualname__, Pin.of(self.source, with_checksum=True).version, self.size]

    @cached_property
    def _network(self) -> nn.Module:
        with torch.random.fork_rng([]):  # Whether the cache was full must not change what is drawn later.
            network = self.load().eval().requires_grad_(False)
        prepare_linears(network)
        return network

    def share(self, network: nn.Module) -> None:
        """Use a frozen `network` that is loaded already, in place of `load`'s."""
        self._network = network

    def network_on(self, device: torch.device) -> nn.Module:
        return self._network.to(device)

    def encode(self, photos: Sequence[Image.Image], device: torch.device) -> list[Regions]:
        """Each photo's states as regions, rounded as the cache has them."""
        kept = [kept_outputs(self, partial(photo_bytes, photo)) for photo in photos]
        new = [number for number, outputs in enumerate(kept) if not outputs]
        size = 1 if device.type == "cpu" else max(len(new), 1)  # A CPU is fastest on what its caches hold.
        for numbers in batched(new, size):
            for number, states in zip(numbers, self._encode([photos[n] for n in numbers], device), strict=True):
                kept[number].append(states)
        return [outputs[0] for outputs in kept]

    @torch.no_grad()
    def _encode(self, photos: Sequence[Image.Image], device: torch.device) -> list[Regions]:
        output = self.forward(self.network_on(device), self.batch(photos).to(device))
        encoded = []
        for photo, states, boxes, mask in zip(photos, output.states, output.boxes, output.mask, strict=True):
            features = states[mask].to(self.dtype).cpu().numpy()
            encoded.append(Regions("", features, boxes[mask].float().cpu().numpy(), *photo.size))
        return encoded

    def shape(self) -> tuple[int, int]:
        """How many states a photo has, and their size. Override it to tell that without loading the network."""
        [states] = self.encode([Image.new("RGB", (self.size, self.size))], torch.device("cpu"))
        count, size = states.features.shape
        return count, size

    def bytes_for_a_photo(self) -> int:
        """What one photo's states and their boxes take in the cache."""
        count, size = self.shape()
        return count * (size * self.dtype.itemsize + 4 * torch.float32.itemsize)

    def export(self, folder: Path) -> Path:
        """Write what `load` reads into `folder`. Returns the new `source`."""
        return copy_source(self.source, folder)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_network"}
