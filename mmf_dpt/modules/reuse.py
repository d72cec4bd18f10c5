"""Using an image tower's work on a photo again, where the code that calls the tower would redo it."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from itertools import count
from typing import Any
from unittest.mock import patch

from PIL.Image import Image

MOST_KEPT = 48  # Outputs of one tower on one photo.


@contextmanager
def replayed_tower(model: Any, outputs: list[Any]) -> Iterator[None]:
    """Inside the block, call n of the image tower of transformers' `model` gives `outputs[n]`.

    One that is not there yet is computed and added.
    """
    tower = model.get_encoder(modality="image")
    forward = tower.forward
    calls = count()

    def replay(*arguments: object, **named: object) -> object:
        number = next(calls)
        if number == len(outputs):
            outputs.append(forward(*arguments, **named))
        return copy(outputs[number])  # Some models set its fields.

    with nullcontext() if tower is model else patch.object(tower, "forward", replay):  # Some have no tower.
        yield


class RecentPhotos:
    """What towers made of the last few photos, for a service whose questions on a photo come one by one."""

    def __init__(self) -> None:
        self.outputs: OrderedDict[tuple[int, bytes], list[Any]] = OrderedDict()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _RECENT.set(self)
        try:
            yield
        finally:
            _RECENT.reset(token)


_RECENT: ContextVar[RecentPhotos | None] = ContextVar("recent_photos", default=None)


def kept_outputs(tower: object, pixels: Callable[[], bytes]) -> list[Any]:
    """The list for the outputs of `tower` on a photo. It is new and empty unless `RecentPhotos` in use have it."""
    recent = _RECENT.get()
    if recent is None:
        return []
    key = (id(tower), hashlib.sha256(pixels()).digest())
    outputs = recent.outputs[key] = recent.outputs.pop(key, [])
    if len(recent.outputs) > MOST_KEPT:
        recent.outputs.popitem(last=False)
    return outputs


def photo_bytes(photo: Image) -> bytes:
    return repr(photo.size).encode() + photo.tobytes()
