"""The installed commands, as a user types them."""

import os
import shutil

from tests.support.runs import Saved, command, forked

# A user's plugin, which notes the MMF that loaded it.
WITNESS = """
import mmf, pathlib
builder = mmf.common.registry.get_builder_class("vqa2")
pathlib.Path("loaded").write_text(f"{builder.__name__} {mmf.__file__}")
"""


def test_declare_takes_arguments():
    result = forked("mmf-dpt", "declare", "What color are the gloves?", "Is it wet?")
    assert result.stdout == "the gloves are [MASK].\n[MASK]\n"


def test_declare_keeps_the_lines_of_standard_input():
    result = command("mmf-dpt", "declare", stdin="\ufeffIs this a bed or a cabinet?\r\n\r\nWho is in the caf\u00e9?")
    assert result.stdout == "this is a [MASK].\n\nthe [MASK] is in the caf\u00e9.\n"


def test_setup_says_where_mmf_is():
    assert command("mmf-dpt", "setup").stdout == f"MMF is in {os.environ['MMF_DPT_HOST']}\n"


def test_without_data_it_says_what_is_missing(tmp_path):
    result = forked("mmf-dpt", "run", "config=projects/dpt/gqa.yaml", cwd=tmp_path, GQA_DIR=str(tmp_path / "gqa"))
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) <= 6
    for part in (str(tmp_path / "gqa"), "testdev_balanced_questions.json", "questions1.2.zip", "objectFeatures.zip"):
        assert part in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_demo_runs_from_any_folder_with_a_quiet_console_and_mmf_in_a_folder_called_models(bert, tmp_path):
    host = shutil.copytree(os.environ["MMF_DPT_HOST"], tmp_path / "models/trainer")
    (tmp_path / "witness").mkdir()
    (tmp_path / "witness/__init__.py").write_text(WITNESS)
    options = ["config=projects/dpt/demo.yaml", "training.max_updates=2", f"env.user_dir={tmp_path / 'witness'}"]
    options += [f"model_config.dpt.backbone.weights={bert}", "dataset_config.dpt_easy_vqa.max_scored=40"]
    result = command("mmf_run", *options, cwd=tmp_path, MMF_DPT_HOST=str(host))
    assert result.returncode == 0, result.stderr
    assert "the triangle is [MASK]." in result.stdout
    assert f"{Saved(tmp_path / 'save').metrics['accuracy']:.2f}" in result.stdout
    assert "Warning" not in result.stderr
    assert len(result.stderr.splitlines()) < 10
    assert (tmp_path / "loaded").read_text() == f"VQA2Builder {host / 'mmf/__init__.py'}"
