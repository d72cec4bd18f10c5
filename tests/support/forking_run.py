"""A script like `mmf_run`, which forks the processes that `mmf_run` would spawn."""

import runpy
import signal
import sys
from pathlib import Path

import torch


def spawn(fn, args, nprocs):
    def start(index):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A spawned process inherits no handler.
        fn(index, *args)

    torch.multiprocessing.start_processes(start, nprocs=nprocs, start_method="fork")


if __name__ == "__main__":
    torch.multiprocessing.spawn = spawn
    runpy.run_path(str(Path(sys.executable).with_name("mmf_run")), run_name="__main__")
