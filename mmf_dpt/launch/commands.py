"""The `mmf_run` and `mmf_predict` commands."""

import sys
from collections.abc import Sequence

from mmf_dpt.errors import exit_on_user_error
from mmf_dpt.imports import gc_frozen_imports

USAGE = """\
usage: {command} config=FILE [key=value ...] [--config_override JSON] [--trust-code]

{purpose} Each key=value replaces an option of the config.

  {command} config=projects/dpt/demo.yaml{example}
  mmf-dpt config config=FILE    prints every option
  mmf-dpt --help                lists the other commands"""


def launch(arguments: Sequence[str], predict: bool = False) -> None:
    """Run the job that `key=value` arguments describe. With `predict`, write predictions and do not train."""
    if {"-h", "--help"}.intersection(arguments):  # Before MMF is loaded, which may fetch it.
        if predict:
            print(USAGE.format(command="mmf_predict", purpose="Answer a split.", example=" checkpoint.resume=true"))
        else:
            print(USAGE.format(command="mmf_run", purpose="Train and score a model.", example=""))
        return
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
