"""The recipes with a fitted head and combiner, on a tiny BLIP that knows nothing."""

import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image

from mmf_dpt import Answerer, Example, UserError, build_model, evaluate, load_model
from mmf_dpt.backbones.blip import Blip
from mmf_dpt.dpt.fitted_combiner import FittedCombiner
from mmf_dpt.model.saved import SavedModel
from tests.support.checklists import HEADER, checklist, write_checklist
from tests.support.own_data import read_table, write_table
from tests.support.runs import Saved, forked, mmf_dpt, run_here, torchrun_like

UNRELATED = ["How many people wear a big hat?", "Where was this taken?"]
MODEL = "model_config.dpt"


@pytest.fixture
def folder(tmp_path):
    return write_checklist(tmp_path / "data")


@pytest.fixture
def arguments(weights, folder, tmp_path):
    def of(name, recipe, *options):
        common = [f"dataset_config.dpt_custom.data_dir={folder}", "training.precision=fp32"]
        if recipe != "vlm" and not any("init_from" in option for option in options):
            common += [f"{MODEL}.backbone.{each}" for each in (f"weights={weights['blip']}", "image_size=32")]
        return [f"config=projects/dpt/custom_{recipe}.yaml", f"env.save_dir={tmp_path / name}", *common, *options]

    return of


@pytest.fixture
def start(arguments, tmp_path):
    def run(name, recipe, *options):
        run_here(arguments(name, recipe, *options))
        return Saved(tmp_path / name)

    return run


def answers(model, folder, questions, **options):
    return [each.answer for each in Answerer.load(model, **options)(folder / "images/p91.png", questions)]


def test_the_quick_recipe_learns_with_no_gradient_and_says_so(start, weights, folder, monkeypatch, capfd):
    encode = Blip._encode
    monkeypatch.setattr(Blip, "_encode", lambda *given: pytest.fail() if torch.is_grad_enabled() else encode(*given))
    saved = start("save", "quick")
    metrics = saved.metrics
    untrained = evaluate(weights["blip"], folder, split="test", precision="fp32").accuracy
    assert (metrics["accuracy"], metrics["baselines"]["untrained"]["accuracy"]) == (100, untrained)
    assert metrics["baselines"]["question_only"]["accuracy"] == 50
    assert metrics["baselines"]["question_only"]["gain"] == 50
    assert metrics["verdict"][-2:] == ["It helped.", "The photos are being used."]
    assert "It helped." in capfd.readouterr().out
    assert all(key.startswith("fits.") for key in saved.weights)
    mmf_dpt("report", saved.folder, "-o", folder / "report.html", "--examples", 0, "--no-check-labels")
    assert "<li>It helped.</li>" in (folder / "report.html").read_text()


@pytest.mark.parametrize("options", [[], [f"{MODEL}.backbone.lora_rank=0"]])
def test_a_tuned_model_and_its_export_keep_what_the_base_knew(start, weights, folder, options):
    saved = start("save", "blip", "optimizer.params.lr=3e-3", f"{MODEL}.task=mlm_itm", *options)
    mmf_dpt("export", saved.folder)
    known = answers(weights["blip"], folder, UNRELATED, precision="fp32")
    alone = answers(saved.folder / "best.ckpt", folder, UNRELATED)
    assert known != alone
    again = start("again", "blip", f"{MODEL}.init_from={saved.folder / 'export'}", "training.max_epochs=1")
    for model in (saved.folder, saved.folder / "export", again.folder):
        assert answers(model, folder, [*UNRELATED, "What color is it?"]) == [*known, "green"]
    evaluated = evaluate(saved.folder / "export", folder, split="test")
    confidences = [float(row["confidence"]) for row in saved.scored]
    assert [each.confidence for each in evaluated.answers] == pytest.approx(confidences, abs=2e-3)
    assert not any(key.startswith("untrained.") for key in saved.weights)


def test_an_export_needs_no_encoder_and_holds_no_question(start, folder, monkeypatch, tmp_path, head_encoders):
    for name, source in head_encoders.items():
        monkeypatch.setenv(name, str(shutil.copytree(source, tmp_path / "encoders" / name)))
    rows = read_table(folder / "questions.csv")
    planted = ["p0.png", "Is Zebulon Quixote ill?", "no", "train"]
    write_table(folder / "questions.csv", [planted, *(row.values() for row in rows)], HEADER)
    saved = start("save", "quick")
    mmf_dpt("export", saved.folder, tmp_path / "export")
    shutil.rmtree(tmp_path / "encoders")
    assert answers(tmp_path / "export", folder, ["Is it red?"]) == ["no"]
    assert answers(tmp_path / "export", folder, ["What color is it?"], choices=["Green", "teal"]) == ["Green"]
    assert not any(
        b"zebulon" in path.read_bytes().lower() for path in (tmp_path / "export").rglob("*.*") if path.is_file()
    )


def test_on_shuffled_labels_nothing_was_learnt(start, folder):
    rows = [list(row.values()) for row in read_table(folder / "questions.csv")]
    labels = np.random.default_rng(0).permutation([row[2] for row in rows])
    write_table(
        folder / "questions.csv", [[*row[:2], label, row[3]] for row, label in zip(rows, labels, strict=True)], HEADER
    )
    assert start("save", "quick").metrics["verdict"][3].startswith("Nothing was learnt")


def test_the_test_splits_labels_decide_nothing(start, folder):
    first = start("first", "quick")
    wrong = [[*row[:2], "yes", "test"] for row in checklist(range(90, 120), "test")]
    write_table(folder / "questions.csv", checklist(range(60), "train") + wrong, HEADER)
    second = start("second", "quick")
    assert [row["confidence"] for row in second.scored] == [row["confidence"] for row in first.scored]
    assert second.predictions == first.predictions


def test_a_split_that_shares_photos_has_questions_held_out(start, folder):
    """Each photo has an answer of its own, which only a head that has seen the photo can give."""
    for number, colour in enumerate(product([0, 255], repeat=3)):
        Image.new("RGB", (16, 16), colour).save(folder / f"images/p{number}.png")
    questions = [f"What is it{' then' * number}?" for number in range(16)]
    rows = [
        [f"p{photo}.png", question, f"thing {photo}", "test" if number % 8 == photo else "train"]
        for photo in range(8)
        for number, question in enumerate(questions)
    ]
    write_table(folder / "questions.csv", rows, HEADER)
    saved = start("save", "quick")
    assert saved.metrics["accuracy"] > 90
    assert np.mean([float(row["confidence"]) for row in saved.scored]) > 0.8


def test_init_from_keeps_a_head_whose_rows_are_not_in_the_new_table(start, folder):
    first = start("first", "quick")
    other = [[f"p{n}.png", "Which fruit?", ["cherry", "lime", "plum"][n % 3], "train"] for n in range(60, 90)]
    write_table(folder / "questions.csv", other + checklist(range(90, 120), "test"), HEADER)
    second = start("second", "quick", f"{MODEL}.init_from={first.folder}")
    assert (second.metrics["accuracy"], answers(second.folder, folder, ["Which fruit?"])) == (100, ["lime"])
    write_table(folder / "questions.csv", other + checklist(range(60), "train") + checklist([91, 92], "test"), HEADER)
    third = start("third", "blip", f"{MODEL}.init_from={second.folder}", "training.max_epochs=1")
    assert [len(SavedModel.read(each.folder).fits) for each in (first, second, third)] == [1, 2, 1]
    assert load_model(third.folder).confidence.is_calibrated


def test_a_quick_run_goes_on_as_a_tuned_one(start):
    start("resumed", "quick")
    resumed = start("resumed", "blip", "checkpoint.resume=true", "training.max_epochs=1")
    unbroken = start("unbroken", "blip", "training.max_epochs=1")
    assert resumed.weights.keys() == unbroken.weights.keys()
    assert all(torch.equal(value, unbroken.weights[key]) for key, value in resumed.weights.items())
    assert start("resumed", "blip", "checkpoint.resume=true").checkpoint["num_updates"] == 18
    assert start("resumed", "quick", "checkpoint.resume=true").metrics["accuracy"] == 100


def test_a_fitted_model_answers_alike_on_a_gpu(start, folder, gpu):
    saved = start("save", "blip", "optimizer.params.lr=3e-3", f"{MODEL}.task=mlm_itm", "training.max_epochs=1")

    def confidences(device):
        answerer = Answerer.load(saved.folder, device)
        fit = answerer.model.fits[0]
        answerer.model.fits = [replace(fit, combiner=FittedCombiner({**fit.combiner.weights, "p1": 1, "p2": 1}, 0.0))]
        asked = answerer(folder / "images/p91.png", ["Is it red?", "What color is it?"], choices=[None, "green|teal"])
        return [each.confidence for each in asked]

    on_cpu = confidences("cpu")
    with gpu():
        assert confidences("cuda") == pytest.approx(on_cpu, abs=2e-2)


def test_tuning_stops_when_held_out_photos_stop_gaining(start):
    saved = start("save", "blip", "optimizer.params.lr=0", "training.max_epochs=9", "training.early_stop.patience=0")
    assert [
        point["update"] for point in map(json.loads, (saved.folder / "curves.jsonl").open()) if "dpt_accuracy" in point
    ] == [6, 12]
    assert (saved.metrics["accuracy"], list(saved.folder.glob("models/*"))) == (100, [])


def test_two_processes_fit_what_one_does(start, arguments, tmp_path):
    one = start("one", "quick")
    result = torchrun_like(2, *arguments("two", "quick"))
    assert result.returncode == 0, result.stderr
    confidences = [[float(row["confidence"]) for row in each.scored] for each in (one, Saved(tmp_path / "two"))]
    assert confidences[0] == pytest.approx(confidences[1], abs=1e-3)


def test_a_refit_asks_the_untrained_model_nothing_again(start, folder, monkeypatch):
    rows = checklist(range(60), "train") + checklist(range(90, 120), "test")
    start("first", "quick")
    write_table(folder / "questions.csv", [[*rows[0][:2], "crimson", "train"], *rows[1:]], HEADER)
    monkeypatch.setattr(Blip, "_encode", lambda *_: pytest.fail())
    assert start("second", "quick").metrics["accuracy"] == 100


def test_a_chat_model_stands_in(start, weights, folder):
    saved = start("save", "vlm", f"{MODEL}.backbone.weights={weights['vlm']}", "training.max_epochs=1")
    assert saved.metrics["accuracy"] == 100
    assert answers(saved.folder, folder, UNRELATED) == answers(weights["vlm"], folder, UNRELATED, precision="fp32")


def test_a_run_without_a_fit_gets_a_verdict_too(start, weights):
    options = [f"{MODEL}.backbone.weights={weights['vilt']}", f"{MODEL}.backbone.shorter_side=32"]
    run = [
        f"{MODEL}.init_from=null",
        *options,
        "training.num_workers=0",
        f"{MODEL}.task=mlm",
        "optimizer.params.lr=3e-3",
    ]
    untrained = start("untrained", "vilt", *run, "training.max_updates=0").metrics["accuracy"]
    trained = start("trained", "vilt", *run, "training.max_updates=30").metrics
    assert trained["baselines"]["untrained"]["accuracy"] == pytest.approx(untrained)
    assert trained["accuracy"] > untrained


def test_a_loop_of_ones_own_trains_the_weights_that_answer(start, folder):
    model = load_model(start("save", "quick").folder).train()
    model(model.batch([Example(folder / "images/p0.png", "Is it red?", "yes")]))["dpt_mlm"].backward()
    assert (model.fits, model.options.combiner) == ([], "sum")
    with pytest.raises(UserError, match="is for mmf_run"):
        build_model(["yes"], {"combiner": "fitted", "backbone": {"type": "blip"}})


def test_prepare_says_how_long_a_run_takes(arguments):
    said = forked("mmf-dpt", "prepare", *arguments("save", "blip")).stderr
    assert all(step in said for step in ("takes about", "18 updates: ", "fitting: ", "answering "))
