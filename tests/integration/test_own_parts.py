"""A backbone, a head and a declarer from a user's folder, through training, `ask`, `export` and `report`."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from mmf.common.registry import registry

from mmf_dpt import Answerer, UserError
from mmf_dpt.dpt.heads import HEADS, MlmHead
from tests.support.runs import Saved, forked

ROOT = Path(__file__).parents[2]
QUESTION = "What color is the cube?"
MODEL = "model_config.dpt"


def succeed(name, *arguments, cwd):
    """A fork has not imported the user's folder."""
    result = forked(name, *arguments, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def place(gqa, bert, extractors, tmp_path_factory):
    """A user's project, with a finished run in save/."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "tests/support/own_parts", folder / "parts")
    shutil.copytree(extractors["vit"], folder / "vit")
    model = {"backbone": {"type": "on_tower", "weights": "vit", "tokenizer": str(bert)}, "declarer": "own_declarer"}
    config = {"model": "dpt", "datasets": "dpt_gqa", "env": {"user_dir": "parts"}, "model_config": {"dpt": model}}
    config["dataset_config"] = {"dpt_gqa": {"data_dir": str(gqa)}}
    config["training"] = {"max_updates": 3, "num_workers": 1, "precision": "fp32"}
    (folder / "own.yaml").write_text(yaml.safe_dump(config))
    typed = [f"{MODEL}.mlm_head=own_head", f"{MODEL}.mlm_head.width=7", f"{MODEL}.declarer.lead=there is a"]
    succeed("mmf_run", "config=own.yaml", *typed, f"{MODEL}.backbone.image_size=24", cwd=folder)
    return folder


def ask(model, photo, cwd):
    return json.loads(succeed("mmf-dpt", "ask", model, photo, QUESTION, "--json", "--trust-code", cwd=cwd).stdout)


def test_its_options_reach_each_part_and_the_checkpoint_holds_no_tower(place):
    weights = Saved(place / "save").weights
    assert weights["dpt.scorer.mlm_head.layers.0.weight"].shape == (7, 64)
    assert {key.split(".")[2] for key in weights if key.startswith("dpt.backbone")} == {"words", "project"}


def test_ask_export_and_report_work_from_another_folder(place, gqa, tmp_path):
    photo = gqa / "images/n36.jpg"
    answer = ask(place / "save", photo, tmp_path)
    first = Saved(place / "save").predictions[0]["prediction"]
    assert (answer["answer"], answer["declaration"]) == (first, "there is a [MASK].")
    succeed("mmf-dpt", "report", place / "save", "--examples", 1, "--trust-code", cwd=tmp_path)
    assert 'alt="[MASK] attention"' in (tmp_path / "report.html").read_text()
    succeed("mmf-dpt", "export", place / "save", "export", "--trust-code", cwd=tmp_path)
    hidden = place.rename(place.with_name("hidden"))
    try:
        result = succeed("mmf-dpt", "ask", "export", photo, QUESTION, "--json", "--trust-code", cwd=tmp_path)
    finally:
        hidden.rename(place)
    assert json.loads(result.stdout) == answer
    assert "export/code/parts, for the backbone 'on_tower'" in result.stderr


def test_a_run_whose_code_is_gone_says_so(place, gqa, tmp_path):
    hidden = (place / "parts").rename(place / "hidden")
    try:
        result = forked("mmf-dpt", "ask", place / "save", gqa / "images/n36.jpg", QUESTION, "--trust-code")
    finally:
        hidden.rename(place / "parts")
    assert (result.returncode, "Import the code that registers the backbone 'on_tower'" in result.stderr) == (1, True)


def test_the_example_backbone_trains_with_gap_and_answers(gqa, bert, grounder_run, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    options = ["dataset=dpt_gqa", f"dataset_config.dpt_gqa.data_dir={gqa}", f"{MODEL}.backbone.tokenizer={bert}"]
    options += [f"{MODEL}.gap.prior=grounder", f"{MODEL}.gap.grounder={grounder_run}", "training.max_updates=2"]
    succeed("mmf_run", "config=examples/own_backbone/config.yaml", *options, cwd=tmp_path)
    assert ask("save", "n36", tmp_path)["answer"] == Saved(tmp_path / "save").predictions[0]["prediction"]


def test_a_head_in_mmfs_registry_is_found_too(run, monkeypatch):
    class InMmf(MlmHead):
        def forward(self, *arguments):
            return super().forward(*arguments) + 1e3 * torch.eye(8)[2]

    monkeypatch.setitem(registry.mapping["transformer_head_name_mapping"], "in_mmf", InMmf)
    monkeypatch.setattr(HEADS, "_classes", dict(HEADS._classes))
    saved = run(f"{MODEL}.mlm_head=in_mmf", f"{MODEL}.task=mlm", "training.max_updates=1")
    assert len({entry["prediction"] for entry in saved.predictions}) == 1


def test_a_subclass_of_a_processor_declares_for_the_dataset(run, outputs, monkeypatch, bert):
    class Fixed(registry.get_processor_class("dpt_declarer")):
        @property
        def declarer(self):
            return type(
                "Big", (), {"key": "big", "fallbacks": 0, "__call__": lambda _, asked: ["big [MASK]"] * len(asked)}
            )()

    monkeypatch.setitem(registry.mapping["processor_name_mapping"], "fixed", Fixed)
    saved = run("dataset_config.dpt_gqa.processors.declarer.type=fixed", "training.max_updates=1")
    big = (bert / "vocab.txt").read_text().split().index("big")
    assert (outputs[0][0]["inputs"].prompts.ids == big).any(1).all()
    with pytest.raises(UserError, match="has processors that only MMF builds"):
        Answerer.load(saved.folder)


def test_the_prompt_has_one_home(run):
    with pytest.raises(UserError, match=r"Set model_config\.dpt\.prompt instead"):
        run("dataset_config.dpt_gqa.processors.prompt.params.prompt=mask")


@pytest.mark.parametrize(
    ("example", "option"), [("own_score", "scores.colour_share.tolerance"), ("own_prior", "gap.prior.tolerance")]
)
def test_an_example_part_trains_exports_and_answers_outside_the_checkout(weights, data, tmp_path, example, option):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    model = [f"backbone.weights={weights['blip']}", "backbone.image_size=32", f"{option}=90"]
    options = [f"dataset_config.dpt_custom.data_dir={data}", "training.max_updates=2", "training.precision=fp32"]
    options += [f"{MODEL}.{each}" for each in model]
    succeed("mmf_run", f"config=examples/{example}/config.yaml", *options, cwd=tmp_path)
    succeed("mmf-dpt", "export", "save", "export", "--trust-code", cwd=tmp_path)
    shutil.rmtree(tmp_path / "examples")

    saved = Saved(tmp_path / "save")
    row = saved.scored[2]
    asking = ["ask", "export", data / f"images/{row['image']}.jpg", row["question"], "--json", "--trust-code"]
    answer = json.loads(succeed("mmf-dpt", *asking, cwd=tmp_path).stdout)
    assert (answer["answer"], answer["confidence"]) == (
        row["answer"],
        pytest.approx(float(row["confidence"]), abs=2e-4),
    )
    if example == "own_score":
        best = answer["candidates"][0]
        assert best["score"] == pytest.approx(best["mlm"] + 0.5 * best["own_scores"]["colour_share"])
        assert saved.weights["scores.colour_share.bias"] != -2
    else:
        assert len(list(saved.folder.glob("stages/attention-*"))) == 1
