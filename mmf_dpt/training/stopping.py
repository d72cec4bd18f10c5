"""SIGTERM, with which a cluster asks a job to end, put off until the job can save."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader, Dataset

# What a shell reports of a process that SIGTERM ended.
SIGTERM_EXIT_CODE = 128 + signal.SIGTERM


@contextmanager
def on_sigterm(action: Callable[[], object]) -> Iterator[None]:
    """Inside the block, SIGTERM calls `action` and does not end the process."""
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def deferred_sigterm(device: torch.device) -> Iterator[Callable[[], bool]]:
    """Put SIGTERM off, and give a function that tells whether any process has had it. All must call that together."""
    received = False

    def record() -> None:
        nonlocal received
        received = True

    def any_received() -> bool:
        if not distributed.is_initialized():
            return received
        receivers = torch.tensor(1 if received else 0, device=device)
        distributed.all_reduce(receivers)
        return bool(receivers)

    with on_sigterm(record):
        yield any_received


@contextmanager
def sigterm_proof_loader(dataset: Dataset[Any], **options: Any) -> Iterator[Iterator[Any]]:
    """A DataLoader whose workers outlast a SIGTERM to the whole job: their death would end it before it has saved."""
    batches: Any = iter(DataLoader(dataset, worker_init_fn=_ignore_sigterm, **options))
    try:
        yield batches
    finally:
        if options["num_workers"]:  # Python's own clean-up would send them SIGTERM, and wait for ever.
            batches._shutdown_workers()


def _ignore_sigterm(_: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
