"""Jobs of several processes, by the real commands on loopback."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from itertools import product

import pytest
import yaml
from torch.testing import assert_close

from tests import kills
from tests.support import tiny
from tests.support.runs import BIN, Saved, command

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


def test_three_processes_score_like_one_on_a_prime_split_and_on_a_smaller_one(run, config, trained, own_gqa, tmp_path):
    path = own_gqa / "questions/val_balanced_questions.json"
    path.write_text(json.dumps(dict(list(json.loads(path.read_text()).items())[:2])))
    options = ["run_type=val_test", f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}"]
    options += [
        f"dataset_config.dpt_gqa.data_dir={own_gqa}",
        "dataset_config.dpt_gqa.splits={train: [train], val: [val]}",
    ]
    result = command("mmf_run", f"config={config}", *options, "distributed.world_size=3", cwd=tmp_path)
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
    arguments = [BIN / "mmf_run", f"config={config}", f"env.save_dir={tmp_path}", *endless]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
        try:
            log = tmp_path / "train.log"
            while job.poll() is None and not (log.is_file() and "num_updates: 2," in log.read_text()):
                time.sleep(0.1)
            send(job.pid, signal.SIGTERM)
            said = job.communicate(timeout=120)[1]
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    assert (job.returncode, "Traceback" in said, Saved(tmp_path).checkpoint["num_updates"] >= 2) == (
        143,
        False,
        True,
    ), said


def test_a_spawned_process_that_fails_ends_the_job_with_its_error(config, tmp_path):
    """MMF spawns a process for each GPU, so this script pretends to have two."""
    script = tmp_path / "two_gpus.py"
    script.write_text(
        "import mmf_dpt.launch.commands, mmf_dpt.plugins.trainer.trainer, torch\n"
        "def update(*_):\n"
        "    if torch.distributed.get_rank():\n"
        "        raise mmf_dpt.errors.UserError('The second fails.')\n"
        "    torch.distributed.barrier()\n"
        "mmf_dpt.plugins.trainer.trainer.DptTrainer.update = update\n"
        "if __name__ == '__main__':\n"
        "    torch.cuda.device_count = lambda: 2\n"
        "    mmf_dpt.launch.commands.mmf_run()\n"
    )
    meeting = [f"distributed.init_method=file://{tmp_path / 'meet'}", "distributed.world_size=2"]
    result = command("python", script, f"config={config}", *meeting, cwd=tmp_path)
    assert (result.returncode, "Error: The second fails." in result.stderr) == (1, True), result.stderr


def test_a_run_that_is_killed_in_a_cache_build_and_in_a_save_ends_like_an_unbroken_one(run, config, tmp_path):
    rng = random.Random(0)
    for moment, half_done in {"a cache build": "cache/", "a save": "save/.partial/"}.items():
        assert any(path.startswith(half_done) for path in kills.kill(config, tmp_path, moment, rng))
    kills.assert_same(kills.finish(config, tmp_path), run(*kills.OPTIONS))


def test_each_backbone_trains_over_two_processes_as_over_one(run, config, weights, grounder_config, tmp_path):
    """With DPT and with GAP. The jobs share their two processes, which take longer to start than to run."""
    methods = {"dpt": {}, "gap": {"task": "baseline"}}
    jobs = {}
    for kind, (method, changes) in product(["vinvl", "uniter", "vilt", "updn"], methods.items()):
        gap = {"prior": "none" if method == "dpt" else "grounder", "grounder": str(grounder_config)}
        model = {**changes, "gap": gap, "backbone": tiny.backbone_section(weights[kind], kind)}
        own = yaml.safe_load(config.read_text())
        own["model_config"]["dpt"] |= model
        own["optimizer"] = {"type": "SGD", "params": {"lr": 0.01}}
        (tmp_path / f"{kind}_{method}.yaml").write_text(yaml.safe_dump(own))
        jobs[f"{kind}_{method}"] = [f"config={tmp_path / f'{kind}_{method}.yaml'}", "training.max_updates=5"]
    script = tmp_path / "jobs.py"
    script.write_text(
        "from mmf_dpt.launch import job\n"
        "from tests.support.runs import run_here\n"
        "job.distributed.init_process_group('gloo')\n"
        "job.mmf_cli.run.distributed_init = job.distributed.destroy_process_group = lambda *_: None\n"
        f"for name, arguments in {jobs!r}.items():\n"
        "    run_here([*arguments, f'env.save_dir={name}'])\n"
    )
    result = command("torchrun", *TORCHRUN, script, cwd=tmp_path, PYTHONPATH=os.pathsep.join(sys.path))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Training for 5 updates on 2 x cpu") == len(jobs) + 2 * 4  # With GAP's two stages.
    for name, (path, limit) in jobs.items():
        one, two = run(limit, config=path.removeprefix("config=")), Saved(tmp_path / name)
        assert_close(two.weights, one.weights, atol=1e-5, rtol=0, msg=lambda text, name=name: f"{name}: {text}")
        assert two.predictions == one.predictions
