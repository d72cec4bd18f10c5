"""Where a job's processes meet: for gradients, for the first one's word, and so that none waits until the timeout."""

from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TypeVar

import torch
from torch import distributed

Item = TypeVar("Item")

MEETINGS_IN_A_TIMEOUT = 20


def in_step(items: Iterable[Item], device: torch.device, timeout_seconds: float) -> Iterator[Item]:
    """The `items`. Between two of them the processes meet now and then, and the last one ends for all together."""
    if not distributed.is_initialized():
        yield from items
        return
    last_meeting = monotonic()
    for item in items:
        yield item
        if monotonic() - last_meeting > timeout_seconds / MEETINGS_IN_A_TIMEOUT:
            _meet(device, is_busy=True)
            last_meeting = monotonic()
    while _meet(device, is_busy=False):
        pass


def from_the_first_process(value: Item) -> Item:
    """The `value` that the first process gives. All must call it together."""
    sent = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(sent)
    return sent[0]


def sum_gradients(_: None, bucket: distributed.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A hook for DDP, which would average. Each process's would then be larger, and overflow sooner in fp16."""
    summing = distributed.all_reduce(bucket.buffer(), async_op=True)
    return summing.get_future().then(lambda summed: summed.value()[0])


def _meet(device: torch.device, is_busy: bool) -> bool:
    """Whether any process is still busy."""
    busy = torch.tensor([int(is_busy)], device=device)
    distributed.all_reduce(busy)
    return bool(busy.item())
