"""A batch's budget of photos and tokens, and running out of memory all the same."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmf_dpt import Answerer, UserError
from mmf_dpt.model import budget
from mmf_dpt.model.budget import Budget, Halving
from mmf_dpt.model.module import VqaModel
from tests.support.tiny import random_photo

QUESTIONS = st.lists(st.tuples(st.integers(0, 5), st.integers(1, 30)), max_size=40)


@given(QUESTIONS, st.integers(1, 4), st.integers(1, 200), st.integers(0, 60), st.integers(1, 12))
def test_stretches_hold_every_question_once_keep_to_the_budget_and_are_as_long_as_it_allows(
    questions, photos, tokens, photo_tokens, most
):
    images, lengths = [image for image, _ in questions], [length for _, length in questions]

    def fits(start, stop):
        own = set(images[start:stop])
        return (
            len(own) <= photos and len(own) * photo_tokens + sum(lengths[start:stop]) <= tokens and stop - start <= most
        )

    stretches = list(Budget(photos, tokens, photo_tokens).cut(images, lengths, most))
    assert [place for stretch in stretches for place in range(stretch.start, stretch.stop)] == list(range(len(images)))
    assert all(fits(each.start, each.stop) or each.stop - each.start == 1 for each in stretches)
    assert not any(fits(each.start, each.stop + 1) for each in stretches[:-1])


def test_halving_keeps_to_what_fitted_and_passes_other_errors_on():
    tried = []

    def work(items):
        tried.append(len(items))
        return items if len(items) <= 2 else torch.empty(2**60)

    halving = Halving("Advice.")
    assert halving.run(work, list(range(7))) == [[0, 1], [2, 3], [4, 5], [6]]
    assert tried == [7, 4, 2, 2, 2, 1]
    with pytest.raises(RuntimeError, match="shape"):
        halving.run(lambda _: torch.ones(2).view(3), [1])
    with pytest.raises(UserError, match=r"even one question\. Advice\."):
        halving.run(lambda _: torch.empty(2**60), [1])


@pytest.mark.parametrize("limit", ["tokens", "memory"])
def test_an_answerer_gives_the_same_answers_in_smaller_batches(weights, monkeypatch, limit):
    photos = [random_photo(32, 32, seed=number) for number in range(4)]
    expected = Answerer.load(weights["vlm"], choices=["red", "green"], precision="fp32")(photos, "What color is it?")
    answer, sizes = VqaModel.answer, []

    def within_memory(model, batch, top_k):
        if limit == "memory" and len(batch.questions) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        sizes.append(len(batch.questions))
        return answer(model, batch, top_k)

    monkeypatch.setattr(VqaModel, "answer", within_memory)
    if limit == "tokens":
        monkeypatch.setattr(budget, "TOKENS", dict.fromkeys(budget.TOKENS, 75))
    answers = Answerer.load(weights["vlm"], choices=["red", "green"], precision="fp32")(photos, "What color is it?")
    assert sizes == [2, 2]
    assert [each.confidence for each in answers] == pytest.approx([each.confidence for each in expected], abs=1e-5)
