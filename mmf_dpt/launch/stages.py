"""Runs that must come before a job's own. They share its processes, and each is done once."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, runtime_checkable

from mmf.common.registry import registry
from torch import distributed

from mmf_dpt.console import notice
from mmf_dpt.mmf_compat.configuration import Configuration

# Written last, so a folder that has it is finished.
STAMP = "finished"

# The loggers to which either MMF adds handlers.
LOGGERS = ("", "mmf", "mmf.train", "py.warnings", "stdout")


@runtime_checkable
class HasEarlierStages(Protocol):
    """A model class that needs other runs to finish before its own."""

    def earlier_stages(self, job: Configuration) -> Iterable[Configuration]:
        """Yield those runs in order. A static method, which may go on to name their results in the job's config."""


def run_earlier_stages(configuration: Configuration, run: Callable[[Configuration], None]) -> None:
    """Call `run` on each of the model's earlier stages that has not finished yet."""
    model_class = registry.get_model_class(configuration.get_config().model)
    if not isinstance(model_class, HasEarlierStages):
        return
    for stage in model_class.earlier_stages(configuration):
        folder = Path(stage.get_config().env.save_dir)
        if (folder / STAMP).is_file():
            notice(f"Reusing the stage in {folder}")
            continue
        notice(f"Running the stage in {folder}")
        with isolated_mmf_state():
            run(stage)
        if not distributed.is_initialized() or distributed.get_rank() == 0:
            (folder / STAMP).touch()
        if distributed.is_initialized():
            distributed.barrier()


@contextmanager
def isolated_mmf_state() -> Iterator[None]:
    """Restore, after the block, the global state in which MMF keeps a run: its registry, the loggers and sys.stdout."""
    state = dict(registry.mapping["state"])
    stdout = sys.stdout
    loggers = [logging.getLogger(name) for name in LOGGERS]
    original_handlers = {logger: set(logger.handlers) for logger in loggers}
    try:
        yield
    finally:
        sys.stdout = stdout
        registry.mapping["state"] = state
        logging.captureWarnings(False)
        for logger in loggers:
            for handler in set(logger.handlers) - original_handlers[logger]:
                logger.removeHandler(handler)
                handler.close()
