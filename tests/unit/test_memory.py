"""The memory of training questions."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt import UserError, load_model, save_model
from mmf_dpt.dpt.memory import _sparsemax
from tests.support.models import accuracy, gqa_examples, scores, tiny_model


@pytest.fixture(scope="module")
def examples(gqa):
    return gqa_examples(gqa, "train")[:24]


def test_sparsemax_is_the_nearest_point_of_the_simplex():
    rows = torch.tensor([[0.9, 0.5, -0.3], [0.0, 0.0, 0.0], [0.1, 3.0, 0.2], [0.2, 0.3, 0.5]])
    assert_close(_sparsemax(rows), torch.tensor([[0.7, 0.3, 0], [1 / 3] * 3, [0, 1, 0], [0.2, 0.3, 0.5]]))


@pytest.mark.parametrize("kind", ["vinvl", "updn"])
def test_it_knows_its_examples_with_no_update_and_after_loading(weights, examples, kind, tmp_path):
    model = tiny_model(weights[kind], kind, task="baseline", memory=0.5)
    batch = model.batch(examples)
    assert accuracy(model, batch) < 50
    model.remember([model.batch(examples[:10]), model.batch(examples[10:])])
    assert (accuracy(model, batch), model.training) == (100, True)
    assert_close(scores(model, batch).sum(1), torch.ones(len(examples)))
    save_model(model, tmp_path)
    assert_close(scores(load_model(tmp_path), batch), scores(model, batch))


def test_it_takes_no_part_in_training_and_none_while_empty(bert, examples):
    plain, model = tiny_model(bert), tiny_model(bert, memory=0.5)
    batch = model.batch(examples)
    assert torch.equal(scores(model, batch), scores(plain, batch))
    model.remember([batch])
    assert_close(model(batch), plain(batch))


def test_what_it_cannot_remember_is_refused(bert, examples, monkeypatch):
    model = tiny_model(bert, memory=0.5)
    with pytest.raises(UserError, match="needs examples with answers"):
        model.remember([model.batch([replace(examples[0], answer=None)])])
    with pytest.raises(UserError, match="at least one batch"):
        model.remember([])
    with pytest.raises(UserError, match="has no memory"):
        tiny_model(bert).remember([model.batch(examples)])
    monkeypatch.setattr("mmf_dpt.model.module.MOST_REMEMBERED", 10)
    with pytest.raises(UserError, match="has 24 questions, and the limit is 10"):
        model.remember([model.batch(examples)])
