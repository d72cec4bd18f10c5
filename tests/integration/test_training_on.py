"""`init_from`, the calibration at the end of a run, and comparing runs."""

import json
import shutil

import pytest
import yaml
from torch.testing import assert_close

from mmf_dpt import Answerer, Example, UserError, load_model
from mmf_dpt.model.saved import SavedModel
from tests.support.runs import Saved, mmf_dpt, run_here

DATA = "dataset_config.dpt_gqa"
NEW_ROWS = "n1.jpg,What animal is it?,cat,train\nn2.jpg,What animal is it?,dog,train\n"


@pytest.fixture
def train(data, tmp_path):
    def start(name, *options, config="projects/dpt/custom_blip.yaml"):
        common = [f"dataset_config.dpt_custom.data_dir={data}", "training.precision=fp32", "training.max_updates=2"]
        run_here([f"config={config}", f"env.save_dir={tmp_path / name}", *common, *options])
        return Saved(tmp_path / name)

    return start


@pytest.fixture
def blip(weights):
    return [f"model_config.dpt.backbone.{option}" for option in (f"weights={weights['blip']}", "image_size=32")]


def add_rows(data, rows):
    with (data / "questions.csv").open("a") as file:
        file.write(rows)


@pytest.mark.parametrize("source", ["first", "first/export"])
@pytest.mark.parametrize("head", ["dpt_mlm", "dpt_classifier"])
def test_old_answers_keep_their_logits_beside_new_ones(train, data, weights, tmp_path, head, source):
    model = [f"backbone.weights={weights['vilt']}", "backbone.shorter_side=32", f"mlm_head={head}", "rubi=true"]
    train("first", *(f"model_config.dpt.{option}" for option in model), config="projects/dpt/custom_vilt.yaml")
    mmf_dpt("export", tmp_path / "first")
    add_rows(data, NEW_ROWS)
    # BLIP's config, so that every option of the weights must come from the first run.
    options = ["training.max_updates=0", "model_config.dpt.answer_from=list"]
    train("second", f"model_config.dpt.init_from={tmp_path / source}", *options)
    old, new = (load_model(tmp_path / name) for name in ("first", "second"))
    assert new.answers == [*old.answers, "cat", "dog"]
    examples = [Example(data / "images/n3.jpg", "Is it red?")]
    old_logits, new_logits = (each.infer(each.batch(examples), None).mlm_logits for each in (old, new))
    assert_close(new_logits[:, :-2], old_logits)


def test_a_run_starts_from_its_own_folder_keeps_its_answers_and_resumes(train, data, blip, tmp_path):
    add_rows(data, NEW_ROWS)
    train("save", *blip)
    (data / "questions.csv").write_text("image,question,answer,split\nn40,Who is it?,fox,train\nn41,Who?,fox,test")
    again = [f"model_config.dpt.init_from={tmp_path / 'save'}"]
    train("save", *again)
    assert train("save", *again, "checkpoint.resume=true", "training.max_updates=3").checkpoint["num_updates"] == 3
    assert {"cat", "dog", "fox"} < set(load_model(tmp_path / "save").answers)


def test_no_photo_that_was_trained_on_is_scored_even_under_a_new_name(train, data, blip, tmp_path):
    train("first", *blip)
    shutil.copy(data / "images/n1.jpg", data / "images/renamed.jpg")
    table = "image,question,answer,split\nn40,Who?,fox,train\nn2,Who?,fox,val\nrenamed,Who?,fox,test\n"
    (data / "questions.csv").write_text(table)
    with pytest.raises(UserError, match="trained on every image of test"):
        train("second", f"model_config.dpt.init_from={tmp_path / 'first'}")
    add_rows(data, "n41,Who?,fox,test\n")
    second = train("second", f"model_config.dpt.init_from={tmp_path / 'first'}")
    third = train("third", f"model_config.dpt.init_from={second.folder}")
    assert [[row["image"] for row in each.scored] for each in (second, third)] == [["n41"], ["n41"]]


def test_gap_goes_on_with_its_grounder_and_no_stage(run, grounder_run, gqa):
    first = run("model_config.dpt.gap.prior=grounder", f"model_config.dpt.gap.grounder={grounder_run}")
    second = run(f"model_config.dpt.init_from={first.folder}", "training.max_updates=0")
    assert (second.predictions, (second.folder / "stages").exists()) == (first.predictions, False)


@pytest.mark.parametrize(
    ("option", "count"), [("held_out=0.25", 27), ("calibration_share=0.25", 27), ("held_out=0", 0)]
)
def test_a_run_calibrates_on_what_it_holds_out_and_lists_what_it_scored(run, gqa, outputs, option, count):
    saved = run(f"{DATA}.{option}")
    assert SavedModel.read(saved.folder).confidence.questions == count
    assert sum(len(batch["row"]) for batch, output in outputs if "confidence" not in output) == 108 - count
    rows = saved.scored
    answers = Answerer.load(saved.folder)([row["image"] for row in rows], [row["question"] for row in rows])
    assert [row["answer"] for row in rows] == [entry["prediction"] for entry in saved.predictions]
    assert [float(row["confidence"]) for row in rows] == pytest.approx([each.confidence for each in answers], abs=2e-4)
    assert 100 * sum(row["truth"] == row["answer"] for row in rows) / len(rows) == saved.metrics["accuracy"]
    assert all((row["correct"] == "0") == bool(row["error"]) for row in rows)


def test_a_share_of_the_images_is_set_aside_to_calibrate(run):
    saved = run(f"{DATA}.calibration_share=0.25", "training.max_updates=0")
    assert load_model(saved.folder).confidence.questions == 27


def test_runs_that_differ_in_their_seed_are_pooled(run, trained):
    seeds = [run(f"training.seed={seed}", "training.max_updates=1") for seed in (1, 2)]
    compared = json.loads(mmf_dpt("compare", *(each.folder for each in seeds), trained.folder, "--json"))
    pooled, better = compared["results"]
    mean = sum(each.metrics["accuracy"] for each in seeds) / 2
    assert (len(pooled["runs"]), pooled["accuracy"]) == (2, pytest.approx(mean))
    assert better["gain"] == pytest.approx(trained.metrics["accuracy"] - mean)
    assert better["gain_interval"][0] < better["gain"] < better["gain_interval"][1]


def test_a_report_finds_moved_data_and_breaks_down_by_a_column(train, data, blip, tmp_path, monkeypatch):
    lines = (data / "questions.csv").read_text().splitlines()
    (data / "questions.csv").write_text(
        "\n".join(f"{line},{'site' if not n else f'Site {n % 2}'}" for n, line in enumerate(lines))
    )
    saved = train("save", *blip)
    monkeypatch.setenv("DATA_DIR", str(data.rename(tmp_path / "moved")))
    mmf_dpt("report", saved.folder, "-o", tmp_path / "report.html", "--by", "site", "--examples", 1)
    assert "<th>Site 1</th>" in (tmp_path / "report.html").read_text()
    with pytest.raises(UserError, match="Did you mean 'site'"):
        mmf_dpt("report", saved.folder, "--by", "sight")


@pytest.mark.parametrize(
    ("key", "meant"),
    [("training.lr", "optimizer.params.lr"), ("lr", "optimizer.params.lr"), ("training.max_epoch", "max_epochs")],
)
def test_a_mistyped_key_gets_the_nearest_in_any_section(key, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        mmf_dpt("config", "config=projects/dpt/custom_blip.yaml", f"{key}=1")


def test_the_config_is_printed_whole_with_no_data():
    config = yaml.safe_load(mmf_dpt("config", "config=projects/dpt/custom_blip.yaml", "training.batch_size=3"))
    assert (config["training"]["batch_size"], config["model_config"]["dpt"]["backbone"]["tower"]) == (3, "cached")


def test_a_resumed_run_names_the_photos_that_have_changed(train, data, blip, capsys):
    options = [*blip, "run_type=train", "checkpoint.resume=true"]
    train("run", *options)
    train("run", *options, "training.max_updates=3")
    assert "have changed" not in capsys.readouterr().err
    shutil.copy(data / "images/n40.jpg", data / "images/n3.jpg")
    train("run", *options, "training.max_updates=4")
    assert "new or have changed: n3." in " ".join(capsys.readouterr().err.split())
