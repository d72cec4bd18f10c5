"""Machines without a network, and Slurm."""

import hashlib
import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch

from mmf_dpt.data.images.features import estimate_store_bytes, open_features
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.launch.job import configure
from mmf_dpt.launch.prepare import prepare_job
from mmf_dpt.shipped import SHIPPED_ROOT
from tests.support import tiny
from tests.support.forks import Fork, wait_until
from tests.support.runs import BIN, Saved, command, forked, serving

# The test starts the tasks that this srun asks for, and writes their ids to `tasks` and their end to `status`.
SLURM = {
    "srun": """shift
printf '%s\\n' "$@" > step.partial
mv step.partial step
until [[ -s status ]]; do sleep 0.05; done
exit $(cat status)""",
    "scancel": "kill -TERM $(cat tasks)",
    "scontrol": 'if [[ $1 == show ]]; then echo 127.0.0.1; else echo "$@" >> asked; fi',
}

# A fork has read HF_HOME already. This is `mmf-dpt` with the hub's cache in the working folder.
WITH_OWN_HUB = """
import huggingface_hub.constants, mmf_dpt.cli, os
huggingface_hub.constants.HF_HUB_CACHE = os.path.abspath("hub/hub")
mmf_dpt.cli.main()
"""


class Hub(SimpleHTTPRequestHandler):
    """Serves a folder as every model."""

    def send_head(self):
        path = Path(self.directory, self.path.rpartition("/resolve/")[2].partition("/")[2])
        found = path.is_file()
        self.send_response(200 if found else 404)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", str(path.stat().st_size if found else 0))
        self.send_header(
            *(("ETag", hashlib.sha1(path.read_bytes()).hexdigest()) if found else ("X-Error-Code", "EntryNotFound"))
        )
        self.end_headers()
        return path.open("rb") if found else None

    def log_message(self, *_):
        pass


def entries(cache):
    return {path for path in cache.glob("*/*") if path.is_dir()}


def test_a_prepared_run_fetches_nothing_and_builds_only_its_priors(config, bert, grounder_config, tmp_path):
    (grounder := tmp_path / "grounder.yaml").write_text(grounder_config.read_text().replace(str(bert), "lab/words"))
    options = [f"config={config}", "model_config.dpt.backbone.weights=lab/bert", "training.max_updates=1"]
    options += ["model_config.dpt.gap.prior=grounder", f"model_config.dpt.gap.grounder={grounder}"]
    places = {"cwd": tmp_path, "MMF_DPT_CACHE": str(tmp_path / "cache")}
    with serving(partial(Hub, directory=bert)) as address:
        online = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0"}
        prepared = command("mmf-dpt", "prepare", *options, **places, **online)
    assert prepared.returncode == 0, prepared.stderr
    size = f"{(bert / 'model.safetensors').stat().st_size / 1000:.1f} kB"
    assert re.search(f"lab/bert: {size}\n  lab/words: {size}\n.*regions: .*train: ", prepared.stderr, re.DOTALL)
    assert not (tmp_path / "save").exists()

    before = entries(tmp_path / "cache")
    (tmp_path / "offline.py").write_text(WITH_OWN_HUB)
    result = forked("python", "offline.py", "run", *options, **places, HF_HUB_OFFLINE="1")
    assert result.returncode == 0, result.stderr
    assert {path.parent.name for path in entries(tmp_path / "cache") - before} == {"priors"}


def test_preparing_to_predict_reads_the_runs_checkpoint_and_leaves_its_folder_alone(
    run, config, own_gqa, tmp_path, monkeypatch
):
    folder, data = run("training.max_updates=1").folder, f"dataset_config.dpt_gqa.data_dir={own_gqa}"
    (own_gqa / "questions/train_balanced_questions.json").unlink()
    monkeypatch.setenv("MMF_DPT_CACHE", str(tmp_path / "cache"))
    files, options = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}, ["run_type=test", data]
    prepare_job([f"config={config}", f"env.save_dir={folder}", "checkpoint.resume=true", *options])
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == files
    before = entries(tmp_path / "cache")
    run("checkpoint.resume=true", *options, save=folder)
    assert entries(tmp_path / "cache") == before


def test_the_size_of_a_region_store_is_known_beforehand(gqa, zoo):
    for place in (gqa / "features", zoo / "datasets/coco/defaults/features/trainval2014.lmdb"):
        built = sum(path.stat().st_size for path in open_features([place], None, Photos({})).folder.glob("*.bin"))
        assert estimate_store_bytes([place]) == pytest.approx(built, rel=0.2)


def test_padded_features_are_not_underestimated(own_gqa):
    tiny.convert_to_hdf5(own_gqa)
    assert estimate_store_bytes([own_gqa / "objects"]) == pytest.approx(46 * 100 * 2 * (tiny.FEATURE_SIZE + 4), rel=0.1)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Slurm's commands, for a job of two tasks on this machine."""
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(BIN), os.environ["PATH"]]))
    monkeypatch.setenv("SLURM_JOB_ID", "77")


@pytest.mark.usefixtures("slurm")
@pytest.mark.parametrize(
    ("tasks", "gpus", "expected"),
    [(8, 4, (8, 7, True, 3)), (8, 1, (8, 7, True, 0)), (2, 4, (8, 4, False, 0)), (2, 0, (2, 1, True, 0))],
)
def test_the_last_task_on_two_nodes_knows_its_place(config, monkeypatch, tasks, gpus, expected):
    step = {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": 2, "STEP_ID": 1, "PROCID": tasks - 1, "LOCALID": tasks // 2 - 1}
    for name, value in {**step, "STEP_NODELIST": "nodes"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    whole = configure([f"config={config}"]).get_config()
    settings = whole.distributed
    assert (settings.world_size, settings.rank, settings.no_spawn, whole.device_id) == expected
    assert settings.init_method == "tcp://127.0.0.1:20771"
    assert configure([f"config={config}", "distributed.world_size=1"]).get_config().distributed.init_method is None


def start_task(number, folder):
    """One of the two tasks that srun was asked for."""
    step = {"STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1, "STEP_ID": 0, "STEP_NODELIST": "nodes"}
    step |= {"PROCID": number, "LOCALID": number}
    environment = {f"SLURM_{name}": str(value) for name, value in step.items()}
    return Fork(*(folder / "step").read_text().splitlines(), cwd=folder, **environment)


@pytest.mark.usefixtures("slurm")
def test_the_template_saves_and_requeues_when_its_time_is_up_and_not_when_it_fails(config, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = f"distributed.port={probe.getsockname()[1]}"
    endless = [f"config={config}", port, "training.max_updates=100000", "training.log_interval=1"]
    script, save = ["bash", SHIPPED_ROOT / "projects/slurm.sbatch"], tmp_path / "save/77"
    with subprocess.Popen([*script, *endless], cwd=tmp_path, start_new_session=True) as job, ExitStack() as stack:
        try:
            wait_until(lambda: job.poll() is not None or (tmp_path / "step").is_file())
            tasks = [stack.enter_context(start_task(number, tmp_path)) for number in range(2)]
            (tmp_path / "tasks").write_text(" ".join(str(task.pid) for task in tasks))
            tasks[0].wait_for_update(2, save)
            job.send_signal(signal.SIGUSR1)
            results = [task.result() for task in tasks]
            (tmp_path / "status").write_text(str(max(result.returncode for result in results)))
            job.wait(timeout=120)
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    said = "".join(result.stderr for result in results)
    assert [result.returncode for result in results] == [143, 143], said
    assert (job.returncode, "on 2 x cpu" in said, (tmp_path / "asked").read_text()) == (143, True, "requeue 77\n"), said
    assert Saved(save).checkpoint["num_updates"] >= 2

    (tmp_path / "srun").write_text("#!/bin/bash\nexit 143\n")  # As when Slurm ends the tasks beside one that failed.
    assert subprocess.run(script, cwd=tmp_path, check=False).returncode == 143
    assert (tmp_path / "asked").read_text() == "requeue 77\n"
