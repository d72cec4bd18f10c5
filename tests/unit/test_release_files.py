"""Promise 2: what users stored with release 1 opens whole, and gives the scores that it gave then."""

import shutil

import numpy as np
import pytest
import torch

from mmf_dpt import Answerer, load_model, save_model
from mmf_dpt.answering.images import ImageReader
from mmf_dpt.data.images.features import open_features
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.extraction.folders import extract_folder
from mmf_dpt.model.old_formats import upgrade_key
from mmf_dpt.model.saved_grounder import SavedGrounder
from tests.support.release import EXPORTS, FOLDER, RUNS, assert_gives_its_scores


@pytest.fixture(autouse=True)
def beside_its_inputs(monkeypatch):
    monkeypatch.chdir(FOLDER)


def load(path):
    """With ids that stand for the images of the fixtures' dataset, wherever that was when the run was made."""
    answerer = Answerer.load(path)
    dataset = {"data_dir": str(FOLDER / "inputs/gqa"), "features": None, "detector": None}
    answerer.images = ImageReader({"datasets": "dpt_gqa", "dataset_config": {"dpt_gqa": dataset}})
    return answerer


@pytest.mark.parametrize("name", RUNS)
def test_a_final_checkpoint_gives_its_scores_and_so_does_a_new_export_of_it(name, tmp_path, monkeypatch):
    answerer = load(f"runs/{name}")
    assert_gives_its_scores(answerer, name)
    save_model(answerer.model, tmp_path / "export")
    monkeypatch.chdir(tmp_path)
    assert_gives_its_scores(load("export"), name)


@pytest.mark.parametrize("name", RUNS)
def test_the_weights_keep_their_order_which_an_optimizers_state_follows(name):
    stored = torch.load(f"runs/{name}/dpt_final.pth", weights_only=True)
    keys = [upgrade_key(key) for key in stored if key != "_extra_state"]
    assert list(load_model(f"runs/{name}").state_dict()) == keys


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_scores_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_gives_its_scores(Answerer.load(FOLDER / "exports" / name), name)


def test_a_grounder_is_the_one_that_its_models_hold():
    alone = SavedGrounder.read("runs/grounder").load()
    held = load_model("exports/ban").pipeline.grounder
    assert (alone.vocabulary, alone.detector) == (held.vocabulary, "bottom_up")
    torch.testing.assert_close(alone.state_dict(), held.state_dict(), atol=0, rtol=0)


def test_extracted_features_are_those_of_today_and_are_not_made_again(tmp_path, capsys):
    extractor = Extractor("inputs/detr", 64, 4)
    stored = shutil.copytree("extracted/features", tmp_path / "stored")
    extract_folder(FOLDER / "extracted/images", stored, extractor, 4)
    assert "Extracted 0 photos" in capsys.readouterr().err
    extract_folder(FOLDER / "extracted/images", tmp_path / "new", extractor, 4)
    old, new = (open_features([place], None, Photos({})).read(["n36", "n43"]) for place in (stored, tmp_path / "new"))
    for then, now in zip(old, new, strict=True):
        np.testing.assert_allclose(then.features, now.features, atol=2e-3, rtol=2e-3)
        np.testing.assert_allclose(then.boxes, now.boxes, atol=1e-3)
        assert (then.tags, then.detector) == (now.tags, extractor.name)


@pytest.mark.parametrize("key", ["dpt.backbone.model.bert.encoder.last.mix.weight", "dpt.scorer.mlm_head.output.bias"])
def test_the_key_map_leaves_an_mmf_models_keys_and_todays_alone(key):
    assert upgrade_key(key) == key
