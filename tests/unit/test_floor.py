"""`candidate_floor`: which candidates get a pass, and what an answer without one says."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmf_dpt import Answerer, UserError, save_model
from mmf_dpt.dpt.losses import itm_loss
from mmf_dpt.dpt.rerank import top_candidates
from mmf_dpt.model.confidence import Confidence
from tests.support.models import candidates_of, gqa_examples, reranked, tiny_model

SCORES = st.lists(st.sampled_from([-200.0, -3.0, -1.0, 0.0, 0.5, 3.0, 200.0]), min_size=15, max_size=15)


def test_no_pass_is_made_under_the_floor_or_for_a_lone_survivor():
    mlm = torch.tensor([[0.9, 0.06, 0.04], [0.05, 0.6, 0.35], [0.4, 0.35, 0.25]]).log()
    asked = []

    def match(questions, answers):
        asked.extend(zip(questions.tolist(), answers.tolist(), strict=True))
        return 9.0 * (answers == 2) - 4

    assert reranked(candidates_of(mlm, top_candidates(mlm, 3)), match, 0.2) == [0, 2, 2]
    assert asked == [(1, 1), (1, 2), (2, 0), (2, 1), (2, 2)]


@given(SCORES, SCORES, st.sampled_from([0.01, 0.2, 0.9]))
def test_pruning_changes_no_answer_above_a_floor(mlm, itm, floor):
    mlm, itm = torch.tensor(mlm).view(3, 5), torch.tensor(itm).view(3, 5)
    candidates = candidates_of(mlm, top_candidates(mlm, 4))
    whole, pruned = (reranked(candidates, lambda *pairs: itm[pairs], floor, prune) for prune in (False, True))
    assert whole == pruned


@pytest.mark.parametrize("kind", ["vinvl", "blip"])
def test_a_candidate_without_a_pass_has_no_p2(weights, gqa, kind, tmp_path):
    examples = gqa_examples(gqa, "testdev", photos=kind == "blip")[:6]
    asked = [each.image for each in examples], [each.question for each in examples]
    model = tiny_model(weights[kind], kind, candidate_floor=0.999_999)
    model.confidence = Confidence(questions=30, p1_alone_weight=0.0, p1_alone_bias=0.0)
    save_model(model, tmp_path / "export")
    for answer in Answerer.load(tmp_path / "export")(*asked):
        assert [(each.itm, each.score) for each in answer.candidates] == [(None, e.mlm) for e in answer.candidates]
        assert answer.confidence == 0.5
    for answer in Answerer.load(tmp_path / "export", candidate_floor=0)(*asked):
        assert [each.itm is not None for each in answer.candidates] == [True, True, False, False, False]


def test_training_has_no_floor(weights, gqa):
    examples = gqa_examples(gqa, "testdev")[:6]
    models = (tiny_model(weights["vinvl"], candidate_floor=floor) for floor in (0.0, 0.999))
    plain, floored = (model(model.batch(examples))["dpt_itm"].item() for model in models)
    assert plain == floored > 0


def test_a_true_candidate_without_a_pass_adds_no_loss():
    mask = torch.zeros(1, 2, dtype=torch.bool)
    assert itm_loss(torch.zeros(1, 2), torch.tensor([[0, 1]]), torch.tensor([[1.0, 0.0]]), mask) == 0


def test_an_answer_without_p2_is_calibrated_by_p1_alone():
    rng = np.random.default_rng(0)
    evidence = np.column_stack([rng.normal(0, 2, 5000), rng.normal(3, 0.01, 5000), np.zeros((5000, 2))])
    chances = 1 / (1 + np.exp(1 - 0.5 * evidence[:, 0]))
    are_right = (rng.random(5000) < chances).astype(float)
    skipped = evidence.copy()
    skipped[evidence[:, 0] > 1, 1:3] = [0, 1]
    for fitted_on in (evidence, skipped):
        confidence = Confidence.fit(fitted_on, are_right)
        assert confidence(torch.tensor(skipped)).numpy() == pytest.approx(chances, abs=0.04)


@pytest.mark.parametrize("floor", [-0.1, 1, 20, float("nan")])
def test_a_floor_is_a_share(weights, floor):
    with pytest.raises(UserError, match="candidate_floor must be at least 0 and below 1"):
        Answerer.load(weights["blip"], candidate_floor=floor)
    with pytest.raises(UserError, match="candidate_floor must be at least 0 and below 1"):
        tiny_model(weights["vinvl"], candidate_floor=floor)
