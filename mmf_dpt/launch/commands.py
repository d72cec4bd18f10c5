"""The `mmf_run` and `mmf_predict` commands."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mmf_dpt.errors import exit_on_user_error


@contextmanager
def gc_frozen_imports() -> Iterator[None]:
    """Keep the garbage collector away from what the block imports.

    Searching those objects for garbage is slow, and makes each forked worker copy them all.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def launch(arguments: Sequence[str], predict: bool = False) -> None:
    """Run the job that `key=value` arguments describe. With `predict`, write predictions and do not train."""
    with exit_on_user_error():
        with gc_frozen_imports():
            from mmf_dpt.launch.job import run_job  # Loads torch and MMF, and may fetch the latter.

        run_job(arguments, predict)


def mmf_run() -> None:
    """The command that trains or scores."""
    launch(sys.argv[1:])


def mmf_predict() -> None:
    """The command that writes predictions."""
    launch(sys.argv[1:], predict=True)
