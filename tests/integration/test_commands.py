"""The installed commands, as a user types them."""

import os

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
