"""SIGTERM, with which a cluster asks a job to end, put off until the job can save."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader

# What a shell reports of a process that SIGTERM ended.
STOPPED = 128 + signal.SIGTERM


@contextmanager
def on_sigterm(action: Callable[[], object]) -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def deferred_sigterm(device: torch.device) -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether any process has had the signal. All must call it together."""
    signals: list[bool] = []

    def has_come() -> bool:
        if not distributed.is_initialized():
            return bool(signals)
        distributed.all_reduce(total := torch.tensor(len(signals), device=device))
        return bool(total)

    with on_sigterm(lambda: signals.append(True)):
        yield has_come


@contextmanager
def sigterm_proof_loader(dataset: Any, **options: Any) -> Iterator[Iterator[Any]]:
    """A DataLoader whose workers outlast a SIGTERM to the whole job: their death would end it before it has saved."""
    batches: Any = iter(DataLoader(dataset, worker_init_fn=_ignore_sigterm, **options))
    try:
        yield batches
    finally:
        if options["num_workers"]:  # Python's own clean-up would send them SIGTERM, and wait for ever.
            batches._shutdown_workers()


def _ignore_sigterm(_: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
