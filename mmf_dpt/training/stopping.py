"""SIGTERM and Ctrl-C, with which a cluster or a user asks a job to end, put off until the job can save."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader, Dataset

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# Gives the signal that has asked any of the job's processes to stop, or None. All must call it together.
StopRequest = Callable[[], signal.Signals | None]


@contextmanager
def on_stop_signal(action: Callable[[int], object]) -> Iterator[None]:
    """Inside the block, a stop signal calls `action` with its number, and does not end the process."""
    previous_handlers = {number: signal.signal(number, lambda received, _: action(received)) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def deferred_stop(device: torch.device) -> Iterator[StopRequest]:
    """Put the stop signals off. A second Ctrl-C ends the process at once."""
    received: set[int] = set()

    def record(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.add(number)

    def request() -> signal.Signals | None:
        counts = [int(number in received) for number in STOP_SIGNALS]
        if distributed.is_initialized():
            summed = torch.tensor(counts, device=device)
            distributed.all_reduce(summed)
            counts = summed.tolist()
        return next((number for number, count in zip(STOP_SIGNALS, counts, strict=True) if count), None)

    with on_stop_signal(record):
        yield request


@contextmanager
def signal_proof_loader(dataset: Dataset[Any], **options: Any) -> Iterator[Iterator[Any]]:
    """A DataLoader whose workers outlast a signal to the whole job: their death would end it before it has saved."""
    batches: Any = iter(DataLoader(dataset, worker_init_fn=_ignore_stop_signals, **options))
    try:
        yield batches
    finally:
        if options["num_workers"]:  # Python's own clean-up would send them SIGTERM, and wait for ever.
            getattr(batches, "_shutdown_workers", batches.__del__)()


def _ignore_stop_signals(_: int) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
