"""The option `memory` is gone. A model that was stored with one keeps it, and no new export or run does."""

import pytest
from safetensors.torch import load_file

from mmf_dpt import Answerer, UserError, load_model, save_model
from tests.support.models import tiny_model
from tests.support.release import RELEASE_2

STORED = RELEASE_2 / "exports/memory"


def test_setting_it_or_remembering_names_the_upgrade_step(bert):
    with pytest.raises(UserError, match=r"Remove the option.*CHANGELOG"):
        tiny_model(bert, memory=0.5)
    with pytest.raises(UserError, match=r"Remove the option.*CHANGELOG"):
        tiny_model(bert, memory=0).remember([])


def test_an_export_leaves_it_out_and_says_so(tmp_path, capsys):
    save_model(load_model(STORED), tmp_path)
    assert "leaves out the model's memory" in capsys.readouterr().err
    assert [key for key in load_file(tmp_path / "model.safetensors") if "memory" in key] == []
    model = load_model(tmp_path)
    assert (model.dpt.memory, model.confidence.is_calibrated) == (None, False)


def test_choices_keep_what_a_stored_one_holds():
    stored = load_model(STORED)
    limited = Answerer.load(STORED, choices=["cone", "green"]).model.dpt.memory.weights
    assert not limited[:, 0].any()
    assert limited[:, 1].equal(stored.dpt.memory.weights[:, stored.answers.index("green")])
