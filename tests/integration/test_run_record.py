"""A job that only answers uses the weights that were scored, and leaves the run's record as it is."""

import json
import os
import re
import shutil
import sys

import pytest
import torch

from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import holding
from mmf_dpt.launch.sweep import plan_sweep
from mmf_dpt.report.page import write_report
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


def test_a_second_job_in_a_folder_is_refused(run, trained, folder, monkeypatch):
    monkeypatch.setattr("mmf_dpt.files.runs.SECONDS_TO_WAIT_FOR_A_FOLDER", 0)
    with holding(folder), pytest.raises(UserError, match="Another job is running"):
        run(save=folder)
    assert record(folder) == record(trained.folder)


def test_a_report_refuses_questions_that_changed_even_at_the_same_size_and_time(run, own_gqa, bert, tmp_path):
    saved = run("training.max_updates=1", f"dataset_config.dpt_gqa.data_dir={own_gqa}")
    assert saved.metrics["made_from"]["weights"] == str(bert)
    write_report([saved.folder], tmp_path / "report.html", 0)
    path = own_gqa / "questions/testdev_balanced_questions.json"
    stat = path.stat()
    path.write_text(path.read_text().replace('"red"', '"tan"'))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(UserError, match="have changed since"):
        write_report([saved.folder], tmp_path / "report.html", 0)


def test_a_sweeps_runs_are_keyed_by_their_data(config, own_gqa, tmp_path):
    arguments = [f"config={config}", f"dataset_config.dpt_gqa.data_dir={own_gqa}", "sweep.variants=[mlm]"]

    def key():
        return plan_sweep([*arguments, f"env.save_dir={tmp_path}"])[1][0].settings

    before = key()
    assert key() == before
    path = own_gqa / "questions/testdev_balanced_questions.json"
    path.write_text(path.read_text().replace('"red"', '"tan"'))
    assert key() != before


def test_damaged_photos_of_any_split_are_named_before_training(run, weights, own_gqa, outputs):
    (own_gqa / "images/n36.jpg").write_bytes(b"")
    cut = own_gqa / "images/n37.jpg"
    cut.write_bytes(cut.read_bytes()[:-100])
    options = ["model_config.dpt.backbone.type=vilt", f"model_config.dpt.backbone.weights={weights['vilt']}"]
    with pytest.raises(UserError, match=r"Cannot read the photo .*n36\.jpg.*n37\.jpg"):
        run(*options, f"dataset_config.dpt_gqa.data_dir={own_gqa}", config="projects/dpt/gqa_vilt.yaml")
    assert not outputs


def test_an_answer_list_that_has_no_training_answer_is_refused(run, tmp_path):
    (tmp_path / "answers.txt").write_text("Red\nYes\nNo\n")
    with pytest.raises(UserError, match="has none of the answers"):
        run(f"dataset_config.dpt_gqa.answers={tmp_path / 'answers.txt'}")


def test_tensorboard_without_its_package_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(UserError, match=r"mmf-dpt\[tensorboard\]"):
        run("training.tensorboard=true")


def test_unknown_tokens_and_cut_prompts_are_counted(run, own_gqa, capsys):
    path = own_gqa / "questions/testdev_balanced_questions.json"
    questions = json.loads(path.read_text())
    first, second, *_ = questions.values()
    first["question"] = "壶在哪" * 10
    second["question"] = "Is it " + "red " * 200
    path.write_text(json.dumps(questions))
    run("run_type=test", f"dataset_config.dpt_gqa.data_dir={own_gqa}", "model_config.dpt.task=baseline")
    printed = capsys.readouterr().err
    assert "1 of the 29 prompts of testdev reach the backbone's limit" in printed
    assert re.search(r"of the questions of testdev are \[UNK\]\. For other languages", printed)


@pytest.mark.parametrize(("split", "is_noted"), [("val", True), ("testdev", False)])
def test_a_score_on_photos_of_the_pretraining_is_noted(run, weights, gqa, capsys, split, is_noted):
    options = [f"model_config.dpt.backbone.weights={weights['blip']}", f"dataset_config.dpt_gqa.data_dir={gqa}"]
    options += [f"dataset_config.dpt_gqa.splits={{train: [train], test: [{split}]}}"]
    run(*options, "dataset_config.dpt_gqa.max_scored=2", config="projects/dpt/gqa_blip_zero_shot.yaml")
    assert ("Visual Genome" in capsys.readouterr().err) == is_noted
