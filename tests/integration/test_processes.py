"""Jobs of several processes, by the real commands on loopback. The first two tests start fresh processes."""

import json
import os
import random
import signal

import pytest
import yaml
from torch.testing import assert_close

from mmf_dpt.dpt.model import TEXTS_IN_A_PASS
from tests import kills
from tests.support import tiny
from tests.support.forks import FORKING_RUN, Fork
from tests.support.runs import Saved, command, forked, torchrun_like

TORCHRUN = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def test_torchruns_two_processes_reach_the_result_of_one(run, config, tmp_path):
    """Early stopping ends the run, which only the first process decides."""
    common = ["model_config.dpt.training_candidates=1", "optimizer.type=SGD", "dataset_config.dpt_gqa.held_out=0.25"]
    common += ["training.early_stop.enabled=true", "training.early_stop.patience=0", "training.evaluation_interval=5"]
    common += ["training.max_updates=100"]
    launcher = [*TORCHRUN, "--no-python", "mmf_run"]
    result = command("torchrun", *launcher, f"config={config}", f"env.save_dir={tmp_path / 'two'}", *common)
    assert result.returncode == 0, result.stderr
    one, two = run(*common), Saved(tmp_path / "two")
    assert "Early stopping activated" in (two.folder / "train.log").read_text()
    assert_close(two.weights, one.weights, atol=1e-5, rtol=0)
    assert (two.predictions, two.metrics) == (one.predictions, one.metrics)


def test_spawned_processes_patch_mmf_for_themselves_and_quietly_reach_the_result_of_one(run, config, tmp_path):
    common = ["model_config.dpt.training_candidates=1", "optimizer.type=SGD", "training.max_updates=3"]
    result = forked("mmf_run", f"config={config}", *common, "distributed.world_size=2", cwd=tmp_path)
    assert (result.returncode, "Warning" in result.stderr) == (0, False), result.stderr
    assert result.stderr.count("Training for 3 updates on 2 x cpu") == 1
    one, two = run(*common), Saved(tmp_path / "save")
    assert_close(two.weights, one.weights, atol=1e-5, rtol=0)
    assert (two.predictions, two.metrics) == (one.predictions, one.metrics)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="Only Linux lists a process's threads there.")
def test_no_thread_of_the_process_group_outlives_a_job(config, tmp_path):
    """One that drops a tensor while Python exits aborts its process, and so fails a finished job."""
    script = tmp_path / "threads.py"
    script.write_text(
        "import pathlib, runpy, torch\n"
        "def threads():\n"
        "    names = pathlib.Path('/proc/self/task').glob('*/comm')\n"
        "    return sum('gloo_runloop' in name.read_text() for name in names)\n"
        "def destroy(upstream=torch.distributed.destroy_process_group):\n"
        "    before = threads()\n"
        "    upstream()\n"
        "    assert (before > 0, threads()) == (True, 0), (before, threads())\n"
        "torch.distributed.destroy_process_group = destroy\n"
        f"runpy.run_path({str(FORKING_RUN)!r}, run_name='__main__')\n"
    )
    options = ["training.max_updates=1", "distributed.world_size=2"]
    result = forked("python", script, f"config={config}", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_three_processes_score_like_one_on_a_prime_split_and_on_a_smaller_one(run, config, trained, own_gqa, tmp_path):
    path = own_gqa / "questions/val_balanced_questions.json"
    path.write_text(json.dumps(dict(list(json.loads(path.read_text()).items())[:2])))
    options = ["run_type=val_test", f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}"]
    options += [
        f"dataset_config.dpt_gqa.data_dir={own_gqa}",
        "dataset_config.dpt_gqa.splits={train: [train], val: [val]}",
    ]
    result = forked("python", FORKING_RUN, f"config={config}", *options, "distributed.world_size=3", cwd=tmp_path)
    assert (result.returncode, "Warning" in result.stderr) == (0, False), result.stderr
    alone = run(*options).folder
    for split, size in {"val": 2, "testdev": 29}.items():
        one, three = (Saved(folder / "splits" / split) for folder in (alone, tmp_path / "save"))
        assert (three.predictions, three.metrics, len(three.predictions)) == (one.predictions, one.metrics, size)


@pytest.mark.parametrize(
    ("send", "option"), [(os.kill, "distributed.world_size=2"), (os.killpg, "training.num_workers=2")]
)
def test_sigterm_to_the_launcher_or_to_all_its_processes_saves(config, tmp_path, send, option):
    endless = ["training.max_updates=100000", "training.log_interval=1", option]
    with Fork("python", FORKING_RUN, f"config={config}", f"env.save_dir={tmp_path}", *endless) as job:
        job.wait_for_update(2, tmp_path)
        assert job.poll() is None, job.result().stderr
        send(job.pid, signal.SIGTERM)
        result = job.result()
    assert (result.returncode, "Traceback" in result.stderr) == (143, False), result.stderr
    assert Saved(tmp_path).checkpoint["num_updates"] >= 2


def test_a_spawned_process_that_fails_ends_the_job_with_its_error(config, tmp_path):
    """MMF spawns a process for each GPU, so this script pretends to have two."""
    script = tmp_path / "two_gpus.py"
    script.write_text(
        "import mmf_dpt.plugins.trainer.trainer, runpy, torch\n"
        "def update(*_):\n"
        "    if torch.distributed.get_rank():\n"
        "        raise mmf_dpt.errors.UserError('The second fails.')\n"
        "    torch.distributed.barrier()\n"
        "mmf_dpt.plugins.trainer.trainer.DptTrainer.update = update\n"
        "torch.cuda.device_count = lambda: 2\n"
        "torch.cuda.is_available = lambda: False\n"
        f"runpy.run_path({str(FORKING_RUN)!r}, run_name='__main__')\n"
    )
    meeting = [f"distributed.init_method=file://{tmp_path / 'meet'}", "distributed.world_size=2"]
    result = forked("python", script, f"config={config}", *meeting, cwd=tmp_path)
    assert (result.returncode, "Error: The second fails." in result.stderr) == (1, True), result.stderr


def test_a_run_that_is_killed_in_a_cache_build_and_in_a_save_ends_like_an_unbroken_one(
    run, config, tmp_path, monkeypatch
):
    monkeypatch.setitem(TEXTS_IN_A_PASS, "cpu", 32)  # As in the other process: each pass draws its own dropout.
    rng = random.Random(0)
    for moment, half_done in {"a cache build": "cache/", "a save": "save/.partial/"}.items():
        assert any(path.startswith(half_done) for path in kills.kill(config, tmp_path, moment, rng))
    kills.assert_same(kills.finish(config, tmp_path), run(*kills.OPTIONS))


@pytest.mark.parametrize("method", ["dpt", "gap"])
@pytest.mark.parametrize("kind", ["vinvl", "uniter", "vilt", "updn", "blip"])
def test_each_backbone_trains_over_two_processes_as_over_one(
    run, config, weights, grounder_config, tmp_path, kind, method
):
    own = yaml.safe_load(config.read_text())
    own["optimizer"] = {"type": "SGD", "params": {"lr": 0.01}}
    model = own["model_config"]["dpt"]
    model["backbone"] = tiny.backbone_section(weights[kind], kind)
    model["gap"] = {"prior": "none", "grounder": str(grounder_config)}
    if method == "gap":
        model["task"] = "baseline"
        model["gap"]["prior"] = "grounder"
    (path := tmp_path / "own.yaml").write_text(yaml.safe_dump(own))

    result = torchrun_like(2, f"config={path}", "training.max_updates=3", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Training for 3 updates on 2 x cpu") == {"dpt": 1, "gap": 3}[method]  # Its two stages.
    one, two = run("training.max_updates=3", config=path), Saved(tmp_path / "save")
    assert_close(two.weights, one.weights, atol=1e-5, rtol=0)
    assert two.predictions == one.predictions
