"""The installed commands, as a user types them."""

import os

from torch.testing import assert_close

from tests.support.runs import Saved, command


def test_declare_takes_arguments():
    result = command("mmf-dpt", "declare", "What color are the gloves?", "Is it wet?")
    assert result.stdout == "the gloves are [MASK].\n[MASK]\n"


def test_declare_keeps_the_lines_of_standard_input():
    result = command("mmf-dpt", "declare", stdin="\ufeffIs this a bed or a cabinet?\r\n\r\nWho is in the caf\u00e9?")
    assert result.stdout == "this is a [MASK].\n\nthe [MASK] is in the caf\u00e9.\n"


def test_setup_says_where_mmf_is():
    assert command("mmf-dpt", "setup").stdout == f"MMF is in {os.environ['MMF_DPT_HOST']}\n"


def test_without_data_it_says_what_is_missing(tmp_path):
    result = command("mmf-dpt", "run", "config=projects/dpt/gqa.yaml", cwd=tmp_path, GQA_DIR=str(tmp_path / "gqa"))
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) <= 6
    for part in (str(tmp_path / "gqa"), "testdev_balanced_questions.json", "questions1.2.zip", "objectFeatures.zip"):
        assert part in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_demo_runs_from_any_folder_with_a_quiet_console(bert, tmp_path):
    small = [f"model_config.dpt.backbone.weights={bert}", "dataset_config.dpt_easy_vqa.max_scored=40"]
    result = command("mmf_run", "config=projects/dpt/demo.yaml", "training.max_updates=2", *small, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "the triangle is [MASK]." in result.stdout
    assert f"{Saved(tmp_path / 'save').metrics['accuracy']:.2f}" in result.stdout
    assert "Warning" not in result.stderr
    assert len(result.stderr.splitlines()) < 10


def test_two_processes_reach_the_result_of_one(run, config, tmp_path):
    common = ["model_config.dpt.training_candidates=1", "optimizer.params.eps=1e-3"]
    launcher = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--no-python", "mmf_run"]
    result = command("torchrun", *launcher, f"config={config}", f"env.save_dir={tmp_path / 'two'}", *common)
    assert result.returncode == 0, result.stderr
    one, two = run(*common), Saved(tmp_path / "two")
    assert_close(two.weights, one.weights, atol=1e-5, rtol=0)
    assert (two.predictions, two.metrics) == (one.predictions, one.metrics)


def test_a_spawned_process_gets_the_fixes(config, trained, tmp_path):
    """MMF spawns a process for each GPU, so this script pretends to have two."""
    script = tmp_path / "two_gpus.py"
    script.write_text(
        "if __name__ == '__main__':\n"
        "    import torch, mmf_dpt.host.launch\n"
        "    torch.cuda.device_count = lambda: 2\n"
        "    mmf_dpt.host.launch.mmf_predict()\n"
    )
    meeting = [f"distributed.init_method=file://{tmp_path / 'meet'}", "distributed.world_size=2"]
    weights = f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}"
    result = command("python", script, f"config={config}", weights, *meeting, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert Saved(tmp_path / "save").predictions == trained.predictions
