"""A job that only answers uses the weights that were scored, and leaves the run's record as it is."""

import json
import shutil

import pytest
import torch

from mmf_dpt.errors import UserError
from tests.support.runs import Saved

RESUME = "checkpoint.resume=true"
RECORD = ("config.yaml", "metrics.json", "predictions.json", "splits/testdev/metrics.json")


@pytest.fixture
def folder(trained, tmp_path):
    """A finished run whose last weights are not those that it scored."""
    folder = shutil.copytree(trained.folder, tmp_path / "save")
    last = trained.checkpoint
    last["model"] = {key: value * 0 if torch.is_tensor(value) else value for key, value in last["model"].items()}
    torch.save(last, folder / "current.ckpt")
    return folder


def record(folder):
    return {name: (folder / name).read_bytes() for name in RECORD}


@pytest.mark.parametrize("predict", [True, False])
def test_resume_answers_with_the_weights_that_were_scored_and_names_them(run, trained, folder, capsys, predict):
    run(RESUME, "run_type=test", save=folder, predict=predict)
    assert Saved(folder / "splits/testdev-2").metrics == trained.metrics
    assert f"Answering with the weights in {folder / 'dpt_final.pth'}" in capsys.readouterr().err


def test_a_stopped_run_answers_with_its_best_weights_so_far(run, trained, folder):
    (folder / "dpt_final.pth").unlink()
    shutil.copy(trained.folder / "current.ckpt", folder / "best.ckpt")
    run(RESUME, save=folder, predict=True)
    assert Saved(folder / "splits/testdev-2").predictions == trained.predictions


@pytest.mark.parametrize("place", ["save/splits/testdev-2", "elsewhere"])
def test_predicting_other_data_leaves_the_record_whole(run, trained, folder, own_gqa, tmp_path, place):
    path = own_gqa / "questions/testdev_balanced_questions.json"
    unlabelled = {key: {**question, "answer": None} for key, question in list(json.loads(path.read_text()).items())[:5]}
    path.write_text(json.dumps(unlabelled))
    options = [RESUME, f"dataset_config.dpt_gqa.data_dir={own_gqa}"]
    if place == "elsewhere":
        options.append(f"env.report_dir={tmp_path / place}")
    for _ in range(2):
        run(*options, save=folder, predict=True)
    assert record(folder) == record(trained.folder)
    assert Saved(tmp_path / place).predictions == trained.predictions[:5]
    assert str(own_gqa) in (tmp_path / place / "config.yaml").read_text()


@pytest.mark.parametrize(("options", "predict"), [([RESUME], True), ([], True), ([RESUME, "run_type=test"], False)])
def test_an_untrained_model_does_not_pass_for_a_trained_one(run, tmp_path, options, predict):
    with pytest.raises(UserError, match="No checkpoint is loaded from"):
        run(*options, save=tmp_path, predict=predict)
    assert not (tmp_path / "predictions.json").exists()
