"""A score and a prior of the user's, in plain PyTorch."""

import json
import sys

import numpy as np
import pytest
import torch

from mmf_dpt import Answerer, UserError, load_model, save_model
from mmf_dpt.dpt.scores import SCORES
from mmf_dpt.extend import BoxPrior, Prior, Score, register_prior, register_score
from mmf_dpt.gap.priors import PRIORS
from tests.support.models import gqa_examples, tiny_model


class Lexicon(Score):
    def __init__(self, weights):
        super().__init__()
        with open(weights) as file:
            self.log_odds = json.load(file)

    def forward(self, questions, candidates):
        return torch.tensor([[self.log_odds.get(answer, -9.0) for answer in answers] for answers in candidates])


class LastRegion(Prior):
    def __init__(self, missing_words):
        self.missing_words = missing_words

    def __call__(self, questions):
        words = [len(question.text.split()) - self.missing_words for question in questions]
        boxes = [question.image.boxes[-1:] for question in questions]
        return [BoxPrior(np.full((count, 1), 7), box) for count, box in zip(words, boxes, strict=True)]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for registry in (SCORES, PRIORS):
        monkeypatch.setattr(registry, "_classes", {})
    monkeypatch.setattr(sys.modules[__name__], "__file__", None)  # As in a notebook, so that no code is exported.
    register_score("lexicon", {"weights": None})(Lexicon)
    register_prior("last_region", {"missing_words": 0})(LastRegion)


def test_a_score_decides_by_its_weight_and_an_export_holds_its_file(bert, gqa, tmp_path):
    (tmp_path / "lexicon.json").write_text('{"ball": 9.0}')
    example = gqa_examples(gqa, "val")[0]
    model = tiny_model(bert, candidates=8, scores={"lexicon": {"weights": str(tmp_path / "lexicon.json"), "weight": 5}})
    save_model(model, tmp_path / "export")
    (tmp_path / "lexicon.json").unlink()
    save_model(load_model(tmp_path / "export"), tmp_path / "again")
    for top_k in (1, 5):
        [best, *_] = Answerer.load(tmp_path / "again")(example.image, example.question, top_k).candidates
        assert (best.answer, best.score) == (
            "ball",
            pytest.approx(best.mlm + best.itm + 5 * best.own_scores["lexicon"]),
        )


def test_a_prior_sums_to_one_on_its_own_boxes(bert, gqa):
    examples = gqa_examples(gqa, "val")[:4]
    priors = tiny_model(bert, gap={"prior": "last_region"}).batch(examples).priors
    assert priors.regions[:, 0].tolist() == pytest.approx([1] * 4, abs=1e-3)
    assert priors.boxes[3, 0].tolist() == pytest.approx(examples[3].image.boxes[-1].tolist())


def test_a_prior_of_the_wrong_shape_is_named(bert, gqa):
    model = tiny_model(bert, gap={"prior": {"type": "last_region", "missing_words": 1}})
    with pytest.raises(UserError, match=r"needs boxes \[P, 4\] and weights \[5, 1\]"):
        model.batch(gqa_examples(gqa, "val")[:1])


@pytest.mark.parametrize(
    ("scores", "said"),
    [({"lexikon": {}}, "lexicon"), ({"lexicon": {"weight": -1}}, "at least 0"), ({"lexicon": {"wights": 1}}, "wights")],
)
def test_bad_options_of_a_score_are_named(bert, scores, said):
    with pytest.raises(UserError, match=said):
        tiny_model(bert, scores=scores)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(UserError, match="called 'p2' already"):
        register_score("p2")(Lexicon)
