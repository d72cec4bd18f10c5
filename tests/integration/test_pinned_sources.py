"""A checkpoint holds the tensors that train, and names the rest so that a change is noticed."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from mmf_dpt import Answerer, UserError
from mmf_dpt.declarations.t5 import T5Text, load_t5

BACKBONE = "model_config.dpt.backbone"
FROZEN = f"{BACKBONE}.freeze_words=true"
WORDS = "dpt.backbone.bert.embeddings.words.weight"
ASKED = ("n37", "What color is the cube?")


def change_weights(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file({key: value + 1 for key, value in tensors.items()}, folder / "model.safetensors")


def test_frozen_words_are_named_and_not_held(run, bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = shutil.copytree(bert, tmp_path / "bert")
    saved = run(FROZEN, f"{BACKBONE}.weights=bert", "training.max_updates=2")
    scoring = ["run_type=test", f"checkpoint.resume_file={saved.folder / 'dpt_final.pth'}"]
    monkeypatch.chdir(saved.folder)
    assert WORDS not in saved.weights
    assert Answerer.load(".")(*ASKED).answer == saved.predictions[3]["prediction"]
    assert run(*scoring).predictions == saved.predictions, "the same weights elsewhere will do, frozen or not"

    change_weights(weights)
    with pytest.raises(UserError, match=r"The weights in .*bert have changed"):
        Answerer.load(".")
    with pytest.raises(UserError, match=r"was trained with .* is not the same"):
        run(*scoring, FROZEN, f"{BACKBONE}.weights={weights}")
    shutil.rmtree(weights)
    with pytest.raises(UserError, match=r"built from .*bert, which is gone"):
        Answerer.load(".")


def test_words_that_were_trained_before_they_were_frozen_stay_in_the_checkpoint(run, trained):
    saved = run(FROZEN, f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}", "training.max_updates=1")
    assert torch.equal(saved.weights[WORDS], trained.weights[WORDS])


def test_a_t5_that_was_trained_again_is_noticed(run, weights, tmp_path):
    text = T5Text(str(weights["t5"]))
    load_t5(str(weights["t5"]), text).save_pretrained(tmp_path / "t5")
    text.tokenizer.save_pretrained(tmp_path / "t5")
    saved = run(f"model_config.dpt.declarer={tmp_path / 't5'}", "training.max_updates=1", "run_type=train")
    change_weights(tmp_path / "t5")
    with pytest.raises(UserError, match=r"was trained with .*t5 as that was then"):
        run(
            f"model_config.dpt.declarer={tmp_path / 't5'}", "run_type=test", "checkpoint.resume=true", save=saved.folder
        )
    with pytest.raises(UserError, match=r"The weights in .*t5 have changed"):
        Answerer.load(saved.folder)


def test_a_hub_model_is_taken_at_the_revision_that_was_trained_on(run, bert, tmp_path, monkeypatch):
    """The hub's cache stands in for the hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    model = tmp_path / "hub/models--lab--bert"
    old, new = (shutil.copytree(bert, model / "snapshots" / (digit * 40)) for digit in "12")
    change_weights(new)
    (model / "refs").mkdir()
    (model / "refs/main").write_text(old.name)
    saved = run(FROZEN, f"{BACKBONE}.weights=lab/bert", "training.max_updates=1")
    before = Answerer.load(saved.folder)(*ASKED)
    (model / "refs/main").write_text(new.name)
    assert Answerer.load(saved.folder)(*ASKED) == before
    scoring = ["run_type=test", f"checkpoint.resume_file={saved.folder / 'dpt_final.pth'}"]
    with pytest.raises(UserError, match=f"with lab/bert@{old.name}"):
        run(*scoring, f"{BACKBONE}.weights=lab/bert")
    assert run(*scoring, f"{BACKBONE}.weights=lab/bert@{old.name}").predictions == saved.predictions
