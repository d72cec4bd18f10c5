"""The `mmf_run` and `mmf_predict` commands."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mmf_dpt.errors import UserError


@contextmanager
def plain_errors() -> Iterator[None]:
    """End a user's mistake with its message, and no traceback."""
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def launch(arguments: Sequence[str], predict: bool = False) -> None:
    with plain_errors():
        from mmf_dpt.host.job import run_job  # Loads torch and MMF, and may fetch the latter.

        run_job(arguments, predict)


def mmf_run() -> None:
    launch(sys.argv[1:])


def mmf_predict() -> None:
    launch(sys.argv[1:], predict=True)
