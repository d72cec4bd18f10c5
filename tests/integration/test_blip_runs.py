"""BLIP through the launcher: its cache, its batches that share images, and its checkpoints."""

import json
import shutil
from dataclasses import asdict

import pytest
import yaml
from torch.testing import assert_close

from mmf_dpt import Answerer, UserError
from mmf_dpt.answering.explanations import explain
from mmf_dpt.backbones.blip import BlipTower
from mmf_dpt.cli import ask
from mmf_dpt.modules.frozen import unprepared_linears
from tests.support import tiny
from tests.support.release import RELEASE_2
from tests.support.runs import mmf_dpt

QUESTION = "What is on the table?"


@pytest.fixture
def blip_config(weights, gqa, tmp_path):
    config = {"includes": ["projects/dpt/gqa_blip_cpu.yaml"], "optimizer": {"params": {"lr": 3e-3}}}
    config["model_config"] = {"dpt": {"task": "mlm_itm", "backbone": tiny.backbone_section(weights["blip"], "blip")}}
    config["dataset_config"] = {"dpt_gqa": {"data_dir": str(gqa), "questions_per_image": 3}}
    config["training"] = {"batch_size": 6, "max_updates": 4, "seed": 1, "precision": "fp32"}
    (tmp_path / "blip.yaml").write_text(yaml.safe_dump(config))
    return tmp_path / "blip.yaml"


def answers_by_asking(saved, gqa):
    questions = json.loads((gqa / "questions/testdev_balanced_questions.json").read_text())
    asked = [questions[entry["questionId"]] for entry in saved.predictions]
    answers = Answerer.load(saved.folder)([row["imageId"] for row in asked], [row["question"] for row in asked])
    return [answer.answer for answer in answers]


def test_batches_share_images_and_ask_gives_the_runs_answers(run, blip_config, gqa, outputs):
    saved = run(config=blip_config)
    assert [len(batch["inputs"].images.sizes) for batch, _ in outputs[:4]] == [2] * 4
    assert not any("layer.0." in key or "vit" in key for key in saved.weights)
    assert answers_by_asking(saved, gqa) == [entry["prediction"] for entry in saved.predictions]


def test_scoring_image_by_image_keeps_the_order_of_the_file(run, blip_config, own_gqa, outputs):
    path = own_gqa / "questions/testdev_balanced_questions.json"
    by_text = sorted(json.loads(path.read_text()).items(), key=lambda item: item[1]["question"])
    path.write_text(json.dumps(dict(by_text)))
    options = ["run_type=test", f"dataset_config.dpt_gqa.data_dir={own_gqa}"]
    grouped = run(*options, config=blip_config)
    assert len(outputs[0][0]["inputs"].images.sizes) == 2
    plain = run(*options, "dataset_config.dpt_gqa.questions_per_image=1", config=blip_config)
    assert [entry["questionId"] for entry in grouped.predictions] == [key for key, _ in by_text]
    assert (grouped.predictions, grouped.metrics) == (plain.predictions, plain.metrics)


def test_a_stopped_run_ends_like_an_unbroken_one(run, blip_config):
    constant = ["training.lr_scheduler=false", "model_config.dpt.backbone.lora_rank=2"]
    whole = run(*constant, config=blip_config)
    half = run(*constant, "training.max_updates=2", "run_type=train", config=blip_config)
    resumed = run(*constant, "checkpoint.resume=true", config=blip_config, save=half.folder)
    assert_close(resumed.weights, whole.weights, atol=0, rtol=0)


def test_a_new_run_refuses_a_memory_and_starts_from_a_model_without_its_own(run, blip_config, capsys):
    with pytest.raises(UserError, match=r"Remove the option.*CHANGELOG"):
        run("model_config.dpt.memory=0.5", config=blip_config)
    start = f"model_config.dpt.init_from={RELEASE_2}/exports/memory"
    saved = run(start, "model_config.dpt.memory=0", "training.max_updates=0", "run_type=train", config=blip_config)
    assert [key for key in saved.weights if "memory" in key] == []
    assert "The memory of init_from is left out" in capsys.readouterr().err


def test_written_answers_are_scored_and_saved_as_ask_gives_them(run, blip_config, gqa, tmp_path):
    (tmp_path / "answers.json").write_text('["big light cone", "fire truck"]')
    options = ["model_config.dpt.answer_from=both", f"dataset_config.dpt_gqa.answers={tmp_path}/answers.json"]
    saved = run(*options, "run_type=train_test", "optimizer.params.lr=0", config=blip_config)
    predicted = [entry["prediction"] for entry in saved.predictions]
    assert set(predicted) - {"big light cone", "fire truck"}
    assert predicted == answers_by_asking(saved, gqa)
    with pytest.raises(UserError, match="accuracy sees only listed answers"):
        run(*options, "evaluation.metrics=[dpt_accuracy,accuracy]", config=blip_config)


@pytest.mark.parametrize("kind", ["blip", "vilt"])
def test_gap_runs_from_photos_alone(run, blip_config, own_gqa, weights, bert, tmp_path, monkeypatch, kind):
    shutil.rmtree(own_gqa / "features")
    if kind == "vilt":  # BLIP lends its own tower.
        monkeypatch.setenv("BLIP_WEIGHTS", str(weights["blip"]))
    grounder = {"includes": ["projects/gap/gqa_grounder_patches.yaml"], "training": {"max_epochs": 1}}
    grounder["model_config"] = {"dpt_grounder": {"weights": str(bert), "layers": 1}}
    (tmp_path / "grounder.yaml").write_text(yaml.safe_dump(grounder))
    config = yaml.safe_load(blip_config.read_text())
    config["includes"] = ["projects/dpt/gqa_blip_cpu.yaml" if kind == "blip" else "projects/dpt/gqa_vilt.yaml"]
    gap = {"prior": "grounder", "grounder": str(tmp_path / "grounder.yaml"), "attention_epochs": 1}
    config["model_config"]["dpt"] |= {"backbone": tiny.backbone_section(weights[kind], kind), "gap": gap}
    config["dataset_config"]["dpt_gqa"]["data_dir"] = str(own_gqa)
    config["training"] |= {"update_frequency": 1, "num_workers": 0}
    blip_config.write_text(yaml.safe_dump(config))
    saved = run("training.max_updates=2", config=blip_config)
    shutil.rmtree(saved.folder / "stages")
    assert [entry["prediction"] for entry in saved.predictions] == answers_by_asking(saved, own_gqa)
    assert "GAP's prior" in explain(Answerer.load(saved.folder), "n37", QUESTION).pictures


def test_prepare_counts_what_the_cache_takes(weights):
    tower = BlipTower(str(weights["blip"]), 48)
    assert tower.shape() == super(BlipTower, tower).shape() == (37, 32)
    assert tower.bytes_for_a_photo() == 37 * (32 * 2 + 16)


def test_ask_needs_no_model(weights, gqa, monkeypatch):
    monkeypatch.setitem(ask.__globals__, "DEFAULT_MODEL", str(weights["blip"]))
    answer = json.loads(mmf_dpt("ask", gqa / "images/n37.jpg", QUESTION, "--json"))
    with unprepared_linears():  # As `ask` loads it. Prepared layers round differently.
        answerer = Answerer.load(weights["blip"])
    assert answer == asdict(answerer(gqa / "images/n37.jpg", QUESTION))
