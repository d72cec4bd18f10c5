"""Runs that must come before a job's own. They share its processes, and each is done once."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mmf.common.registry import registry
from torch import distributed

from mmf_dpt.console import notice
from mmf_dpt.mmf_compat.configuration import Configuration

# Written last, so a folder that has it is finished.
STAMP = "finished"

# Those to which either MMF adds handlers.
LOGGERS = ("", "mmf", "mmf.train", "py.warnings", "stdout")


def run_earlier_stages(configuration: Configuration, run: Callable[[Configuration], None]) -> None:
    """Run those that the model's `earlier_stages` yields. It may go on to name their results in the job's config."""
    model = registry.get_model_class(configuration.get_config().model)
    for stage in getattr(model, "earlier_stages", lambda _: ())(configuration):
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
    """MMF keeps a run in global state, in its registry, in the loggers and in sys.stdout: put all of it back."""
    state, stdout = dict(registry.mapping["state"]), sys.stdout
    handlers = {logger: {*logger.handlers} for logger in map(logging.getLogger, LOGGERS)}
    try:
        yield
    finally:
        sys.stdout, registry.mapping["state"] = stdout, state
        logging.captureWarnings(False)
        for logger, before in handlers.items():
            for handler in {*logger.handlers} - before:
                logger.removeHandler(handler)
                handler.close()
