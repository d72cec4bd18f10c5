"""Running the real launcher, in this process or as a command."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
from typer.testing import CliRunner

from mmf_dpt.cli import app
from mmf_dpt.mmf_compat.locate import find_host, is_git_main

BIN = Path(sys.executable).parent
ON_MAIN = is_git_main(find_host())
release_only = pytest.mark.skipif(ON_MAIN, reason="This is about MMF's release.")
main_only = pytest.mark.skipif(not ON_MAIN, reason="MMF_DPT_HOST does not name MMF's git main.")


def command(name, *arguments, cwd=None, stdin=None, **environment):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **environment}
    options = {"cwd": cwd, "env": environment, "input": stdin, "timeout": 300}
    return subprocess.run([BIN / name, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def mmf_dpt(*arguments):
    """What the command prints, run in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def run_here(arguments, predict=False):
    from mmf_dpt.launch.job import run_job
    from mmf_dpt.launch.stages import isolated_mmf_state

    try:
        with isolated_mmf_state():
            run_job(list(map(str, arguments)), predict)
    finally:
        torch.autograd.set_detect_anomaly(False)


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
        state = torch.load(next(self.folder.glob("*_final.pth")), weights_only=True)
        return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}


@contextmanager
def serving(handler):
    """A web server on loopback, and its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
