"""Promise 2 for release 2: what users stored with it opens, resumes, and gives the scores that it gave."""

import json
import shutil

import pytest
import torch
from mmf.common.registry import registry

from mmf_dpt import Answerer
from mmf_dpt.dpt.model import TEXTS_IN_A_PASS
from mmf_dpt.model.saved_grounder import SavedGrounder
from tests.support.release import RELEASE_2, assert_gives_release_2s_scores
from tests.support.runs import Saved, mmf_dpt

RUNS = RELEASE_2 / "runs"


@pytest.fixture(autouse=True)
def beside_its_inputs(monkeypatch, stored_parts):
    monkeypatch.chdir(RELEASE_2.parent)
    monkeypatch.setenv("DATA_DIR", str(RELEASE_2 / "data"))
    monkeypatch.setitem(registry.mapping["state"], "config", None)


@pytest.mark.parametrize(("kind", "name"), [("runs", "memory"), ("exports", "memory"), ("exports", "code")])
def test_a_model_gives_its_scores(kind, name):
    assert_gives_release_2s_scores(Answerer.load(RELEASE_2 / kind / name, trust_code=True), name)


def test_a_grounder_is_the_one_that_its_model_holds():
    alone = SavedGrounder.read(str(RUNS / "grounder")).load()
    held = Answerer.load(RELEASE_2 / "exports/code", trust_code=True).model.pipeline.grounder
    torch.testing.assert_close(alone.state_dict(), held.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("config", ["run.yaml", "config.yaml"])
def test_a_stopped_run_with_a_memory_ends_on_the_scores_of_an_unbroken_one(run, tmp_path, config):
    folder = shutil.copytree(RUNS / "stopped", tmp_path / "stopped")
    moved = ["dataset_config.dpt_custom.data_dir=release_2/data", f"env.cache_dir={tmp_path}"]
    run("checkpoint.resume=true", *moved, save=folder, config=folder / config)
    assert (Saved(folder).checkpoint["num_updates"], (folder / "earlier").exists()) == (9, False)
    assert_gives_release_2s_scores(Answerer.load(folder), "stopped")


def test_a_stopped_run_on_an_mmf_model_ends_as_an_unbroken_one(run, tmp_path, monkeypatch):
    monkeypatch.setitem(TEXTS_IN_A_PASS, "cpu", 32)  # As outside the tests: dropout is drawn for each pass.
    folder = shutil.copytree(RUNS / "adapter", tmp_path / "adapter")
    scored = run("checkpoint.resume=true", save=folder, config=folder / "run.yaml").scored
    expected = json.loads((folder / "expected.json").read_text())
    assert [row["answer"] for row in scored] == [row["answer"] for row in expected]
    confidences = [[float(row["confidence"]) for row in rows] for rows in (scored, expected)]
    assert confidences[0] == pytest.approx(confidences[1], abs=2e-4)


def test_a_run_is_scored_again_on_its_own_split_and_compared(run):
    stored = Saved(RUNS / "memory")
    weights = f"checkpoint.resume_file={stored.folder}/dpt_final.pth"
    again = run("run_type=test", weights, config=stored.folder / "run.yaml")
    assert again.predictions == stored.predictions
    results = json.loads(mmf_dpt("compare", stored.folder, again.folder, "--json"))["results"]
    assert results[0]["accuracy"] == results[1]["accuracy"]
