"""A chat model through the launcher and the commands."""

import csv
import shutil

import pytest
from torch.testing import assert_close

from mmf_dpt import Answerer
from tests.support.runs import Saved, mmf_dpt, torchrun_like


def test_a_run_saves_only_what_trained_and_its_export_predicts_and_trains_on(run, vlm_config, data, tmp_path):
    saved = run("model_config.dpt.answer_from=both", config=vlm_config)
    assert all("lora" in key for key in saved.weights if key.startswith("dpt.backbone."))
    mmf_dpt("report", saved.folder, "--examples", 1, "--output", tmp_path / "report.html")
    mmf_dpt("export", saved.folder)
    shutil.rmtree(tmp_path / "chat")
    export = saved.folder / "export"

    asked = [row for row in saved.scored if "," not in row["question"]]
    lines = ["image,question", *(f"{row['image']},{row['question']}" for row in asked)]
    (tmp_path / "new.csv").write_text("\n".join(lines))
    mmf_dpt("predict", export, tmp_path / "new.csv", "--images", data / "images", "--output", tmp_path / "answers.csv")
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as file:
        predicted = [(row["prediction"], float(row["confidence"])) for row in csv.DictReader(file)]
    assert predicted == [(row["answer"], pytest.approx(float(row["confidence"]), abs=2e-4)) for row in asked]

    with (data / "questions.csv").open("a") as file:
        file.write("n1.jpg,What animal is it?,cat,train\n")
    second = run(f"model_config.dpt.init_from={export}", "optimizer.params.lr=0", config=vlm_config)
    tuned = {key: value for key, value in second.weights.items() if not key.startswith("fits.")}
    assert_close(tuned, {key: saved.weights[key] for key in tuned}, atol=0, rtol=0)
    assert Answerer.load(second.folder).model.answers[-1] == "cat"


def test_a_stopped_run_ends_like_an_unbroken_one(run, vlm_config):
    last = "training.validate=false"
    whole = run(last, config=vlm_config)
    half = run(last, "training.max_updates=2", "run_type=train", config=vlm_config)
    resumed = run(last, "checkpoint.resume=true", config=vlm_config, save=half.folder)
    assert_close(resumed.weights, whole.weights, atol=0, rtol=0)


def test_two_processes_reach_the_weights_of_one(run, vlm_config, tmp_path):
    options = ["optimizer.type=SGD", "model_config.dpt.backbone.gradient_checkpointing=true"]
    options += ["model_config.dpt.backbone.tower=frozen"]
    result = torchrun_like(2, f"config={vlm_config}", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    one, two = run(*options, config=vlm_config), Saved(tmp_path / "save")
    assert_close(two.weights, one.weights, atol=1e-5, rtol=0)
    assert two.predictions == one.predictions
