"""The fitted head, the fitted combiner and the verdict, on made-up vectors and scores."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mmf_dpt.dpt.fitted_combiner import FittedCombiner, HeldOut
from mmf_dpt.dpt.fitted_head import FittedHead, HeadInputs, Space, Vectors
from mmf_dpt.dpt.scores import HEAD, LISTED, P1, START
from mmf_dpt.model.fits import Fit
from mmf_dpt.model.head_encoders import QuestionEncoder
from mmf_dpt.scoring.verdict import Baseline, Verdict

ANSWERS = ["no", "yes"]
# For a photo of either kind, each question has the other answer than the one after it.
QUESTIONS = ["Is the cat left of the dog?", "Is the dog left of the cat?", "Is it cracked?", "Is it not cracked?"]


def photos(kinds, seed, shift=0.0):
    """Unit vectors in two clusters."""
    noise = 0.03 * torch.randn(len(kinds), 16, generator=torch.Generator().manual_seed(seed))
    return F.normalize(F.one_hot(kinds, 16) + noise + shift * F.one_hot(torch.tensor(9), 16), dim=1)


def table(count, seed, questions=QUESTIONS, shift=0.0):
    kinds = torch.arange(count) % 2
    index = torch.arange(count).repeat_interleave(len(questions))
    inputs = HeadInputs(QuestionEncoder(None)(questions * count), [Vectors(photos(kinds, seed, shift), index)])
    return inputs, (kinds[index] + torch.arange(len(index))) % 2


def fit(inputs, labels):
    return FittedHead.fit(inputs, F.one_hot(labels, 2).float().to_sparse(), seed=0)


@pytest.fixture(scope="module")
def head():
    return fit(*table(40, seed=0))


def test_the_head_knows_word_order_and_negation_on_new_photos(head):
    inputs, labels = table(10, seed=1)
    assert head(inputs).argmax(1).tolist() == labels.tolist()
    assert head.familiarity(inputs).min() == 1


def test_another_question_or_another_kind_of_photo_is_not_familiar(head):
    assert head.familiarity(table(4, 1, ["What color is the umbrella?"])[0]).max() == 0
    assert head.familiarity(table(4, 1, shift=3.0)[0]).max() == 0


def test_an_unfamiliar_question_keeps_the_probabilities_that_it_had(head):
    fitted = Fit(ANSWERS, head, FittedCombiner({START: 0.01, HEAD: 2.0}, 0.0))
    inputs, labels = table(1, 1, [QUESTIONS[0], "What color is the umbrella?"])
    before = {START: {"red": 0.6, "blue": 0.3}}
    familiar, unfamiliar = (scores[START] for scores in fitted([before, before], inputs, ANSWERS))
    assert (max(familiar, key=familiar.get), unfamiliar) == (ANSWERS[labels[0]], before[START])


def test_no_choice_is_favoured_for_being_in_the_list():
    fitted = Fit(ANSWERS, None, FittedCombiner({START: 1.0, LISTED: 3.0}, 0.0))
    before = {START: {"maybe": 0.7, "no": 0.3}}
    free, closed = (scores[START] for scores in fitted([before, before], None, ANSWERS, [(), ("maybe", "no")]))
    assert (max(free, key=free.get), max(closed, key=closed.get)) == ("no", "maybe")


def test_the_heads_tensors_do_not_grow_with_the_rows_and_give_it_back(head):
    larger = fit(*table(90, seed=0))
    assert [each.shape for each in larger.state_dict().values()] == [each.shape for each in head.state_dict().values()]
    inputs, _ = table(3, seed=2)
    assert torch.equal(FittedHead.from_tensors(head.state_dict())(inputs), head(inputs))


def test_a_fit_is_repeatable_and_draws_nothing_from_the_runs_stream(head):
    state = torch.get_rng_state()
    assert torch.equal(fit(*table(40, seed=0)).output.weight, head.output.weight)
    assert torch.equal(torch.get_rng_state(), state)


def test_one_question_on_one_photo_can_be_fitted():
    inputs, labels = table(1, 0, QUESTIONS[:1])
    assert fit(inputs, labels)(inputs).argmax(1).tolist() == labels.tolist()


def test_novelty_if_left_out_is_that_of_a_fit_without_it():
    vectors = photos(torch.arange(200) % 2, seed=0)
    whole, rest = Space(16, 4), Space(16, 4)
    whole.fit(vectors)
    rest.fit(vectors[1:])
    assert whole.novelty_if_left_out(vectors)[0] == pytest.approx(rest.novelty(vectors[:1]).item(), rel=0.05)


def held_out(count, accuracies, seed=0):
    """Each score favours the right one of four answers for its share of the questions, and else a wrong one."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        truth = rng.integers(4)
        scores = {}
        for name, accuracy in accuracies.items():
            favoured = truth if rng.random() < accuracy else (truth + rng.integers(1, 4)) % 4
            scores[name] = {str(label): 0.7 if label == favoured else 0.1 for label in range(4)}
        rows.append(HeldOut(scores, partial(lambda right, key: float(key == right), str(truth)), f"p{number // 4}"))
    return rows


def test_a_better_score_weighs_more_and_a_useless_one_nothing():
    accuracies = {START: 0.5, HEAD: 0.8, P1: 0.25}
    combiner = FittedCombiner.fit(held_out(800, accuracies), [HEAD, P1])
    assert (combiner.weights[HEAD] > combiner.weights[START] > 0.1, P1 in combiner.weights) == (True, False)
    new = held_out(2000, accuracies, seed=1)
    confidence = np.mean([max(each.values()) for each in combiner([row.scores for row in new])])
    assert combiner.credits(new).mean() == pytest.approx(0.8, abs=0.03)
    assert confidence == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("count", [4, 16, 128])
def test_on_few_questions_a_worse_score_seldom_changes_an_answer(count):
    accuracies = {START: 0.6, HEAD: 0.3, P1: 0.25}
    new = held_out(500, accuracies, seed=1000)
    fitted = [FittedCombiner.fit(held_out(count, accuracies, seed), [HEAD, P1]) for seed in range(30)]
    assert np.mean([each.credits(new).mean() for each in fitted]) > FittedCombiner().credits(new).mean() - 0.01


def test_a_score_is_judged_only_on_the_questions_that_have_it():
    rows = held_out(400, {START: 0.4, HEAD: 0.5}) + held_out(200, {START: 0.4, HEAD: 0.5, P1: 0.9}, seed=1)
    weights = FittedCombiner.fit(rows, [HEAD, P1]).weights
    assert weights[P1] > 2 * weights[HEAD]


def verdict(untrained, question_only, commonest=(30, 25, 35), **more):
    """Each baseline is a gain and its interval."""
    baselines = [Baseline(60 - gain, gain, (low, high)) for gain, low, high in (untrained, question_only, commonest)]
    return " ".join(Verdict(100, 60.0, *baselines, **more).lines()[3:])


CLEAR, NONE, UNSURE, WORSE = (20, 15, 25), (0, -1, 1), (4, -4, 12), (-8, -12, -4)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (verdict(CLEAR, CLEAR), "It helped. The photos are being used."),
        (verdict(CLEAR, NONE), "It helped. The photos are not being used"),
        (verdict(NONE, CLEAR), "It did not help"),
        (verdict(WORSE, CLEAR), "The untrained model is better"),
        (verdict(UNSURE, CLEAR), "There are too few rows to tell whether it helped. That takes about 300 more"),
        (verdict(CLEAR, UNSURE), "It helped. There are too few rows to tell whether the photos"),
        (verdict(CLEAR, NONE, commonest=NONE), "Nothing was learnt: always giving the commonest answer gets 60.0%"),
        (verdict(CLEAR, CLEAR, has_learnt=False), "Nothing was learnt: held-out"),
    ],
)
def test_the_verdict_says_what_follows(said, expected):
    assert said.startswith(expected)
