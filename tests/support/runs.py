"""Running the real launcher, in this process or as a command."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import torch

BIN = Path(sys.executable).parent


def command(name, *arguments, cwd=None, stdin=None, **environment):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **environment}
    options = {"cwd": cwd, "env": environment, "input": stdin, "timeout": 300}
    return subprocess.run([BIN / name, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def run_here(arguments, predict=False):
    """MMF keeps a run in global state: put all of it back afterwards."""
    from mmf_dpt.host.job import run_job

    # isort: split
    from mmf.common.registry import registry

    state, stdout = dict(registry.mapping["state"]), sys.stdout
    try:
        run_job(list(map(str, arguments)), predict)
    finally:
        sys.stdout = stdout
        registry.mapping["state"] = state
        torch.autograd.set_detect_anomaly(False)
        logging.captureWarnings(False)
        for name in ("mmf.train", "py.warnings", "stdout"):
            for handler in logging.getLogger(name).handlers[:]:
                logging.getLogger(name).removeHandler(handler)
                handler.close()


class Saved:
    """What a run left in its folder."""

    def __init__(self, folder):
        self.folder = folder

    @property
    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_text())

    @property
    def predictions(self):
        return json.loads((self.folder / "predictions.json").read_text())

    @property
    def checkpoint(self):
        return torch.load(self.folder / "current.ckpt", weights_only=True)

    @property
    def weights(self):
        state = torch.load(self.folder / "dpt_final.pth", weights_only=True)
        return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}
