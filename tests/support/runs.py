"""Running the real launcher: in this process, in a fork that has done its imports, or in a fresh process."""

import csv
import json
import subprocess
from contextlib import ExitStack, contextmanager
from http.server import ThreadingHTTPServer
from threading import Thread

import pytest
import torch
from typer.testing import CliRunner

from mmf_dpt.cli import app
from mmf_dpt.mmf_compat.locate import find_host, is_git_main
from tests.support.forks import BIN, TIMEOUT, Fork, environment_with, results_together


class HostIs:
    """A condition that looks for MMF only when a marked test is about to run."""

    def __init__(self, git_main):
        self.git_main = git_main

    def __bool__(self):
        return is_git_main(find_host()) == self.git_main


release_only = pytest.mark.skipif(HostIs(git_main=True), reason="This is about MMF's release.")
main_only = pytest.mark.skipif(HostIs(git_main=False), reason="MMF_DPT_HOST does not name MMF's git main.")


def command(name, *arguments, cwd=None, stdin=None, **environment):
    """Run an installed command in a fresh process. That is slow if it imports torch."""
    options = {"cwd": cwd, "env": environment_with(environment), "input": stdin, "timeout": TIMEOUT}
    return subprocess.run([BIN / name, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def forked(name, *arguments, cwd=None, stdin=None, **environment):
    """As `command`, in a process that has already imported torch, transformers and MMF."""
    with Fork(name, *arguments, cwd=cwd, stdin=stdin, **environment) as job:
        return job.result()


def torchrun_like(processes, *arguments, cwd=None, environment_of=lambda rank: {}, **environment):
    """Run `mmf_run` in so many forks, which meet on loopback as torchrun's do. Their outputs are joined by rank."""
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "GROUP_RANK": "0"}
    environment |= {"WORLD_SIZE": str(processes), "LOCAL_WORLD_SIZE": str(processes)}
    environment |= {"TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_RESTART_COUNT": "0"}
    environment |= {"TORCHELASTIC_USE_AGENT_STORE": "True"}
    with ExitStack() as stack:
        jobs = []
        for rank in map(str, range(processes)):
            own = {"RANK": rank, "LOCAL_RANK": rank, **environment_of(rank)}
            job = Fork("mmf_run", *arguments, cwd=cwd, **own, **environment)
            jobs.append(stack.enter_context(job))
        return results_together(jobs)


def two_processes(device, *arguments, cwd):
    """nccl lets two share a GPU only if it takes them for two machines. They then talk over loopback."""

    def on_a_gpu(rank):
        return {"NCCL_HOSTID": rank, "LOCAL_RANK": str(int(rank) % torch.cuda.device_count())}

    if device == "cpu":
        return torchrun_like(2, *arguments, cwd=cwd)
    network = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "VERSION"}
    return torchrun_like(2, *arguments, cwd=cwd, environment_of=on_a_gpu, **network)


def mmf_dpt(*arguments):
    """What the command prints, run in this process."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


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
    def scored(self):
        with (self.folder / "scored.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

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


def features_by_question(batch):
    """The region features [B, R, D] of each question in a dataset's batch, which holds each image once."""
    return batch["inputs"].images.features[batch["inputs"].prompts.image_index]
