"""The paper's equations against numbers worked out with `math`. Equations 1, 5 and 6 are in test_prompts.py."""

from math import erf, exp, log, sqrt
from types import SimpleNamespace

import pytest
import torch
from pytest import approx
from torch import tensor

from mmf_dpt.backbones.batches import Tags
from mmf_dpt.dpt.combiner import Combiner
from mmf_dpt.dpt.heads import ItmHead, MlmHead, TagMlmHead
from mmf_dpt.dpt.losses import itm_loss, mlm_loss
from mmf_dpt.dpt.rerank import sample_candidates, top_candidates
from tests.support.models import PAPERS, candidates_of

CLS, TOKEN = [1.0, -2.0], [0.5, 3.0]
HIDDEN_WEIGHTS = [[0.1, 0.2, 0.3, 0.4], [0.5, 0.1, -0.2, 0.2]]
LOGITS = tensor([[1.0, 4.0, 2.0, 3.0], [5.0, 1.0, 1.0, 3.0]]).log()  # So p1 is a tenth of these numbers.

# A backbone whose words are the numbers of their vectors.
WORDS = tensor([[1.0, 0.0], [3.0, 4.0], [0.0, 1.0], [0.0, -3.0]])
BACKBONE = SimpleNamespace(
    hidden_size=2,
    word_embeddings=SimpleNamespace(weight=WORDS, embedding_dim=2),
    embed_tokens=lambda ids: WORDS[ids],
    processor=SimpleNamespace(encode_answers=lambda answers: [[*map(int, answer.split())] for answer in answers]),
)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def hidden_by_hand():
    """Linear, GELU and LayerNorm on [h_CLS; h_token]."""
    linear = [sum(w * x for w, x in zip(row, CLS + TOKEN, strict=True)) for row in HIDDEN_WEIGHTS]
    first, second = (x * (1 + erf(x / sqrt(2))) / 2 for x in linear)
    half = (first - second) / 2
    return half / sqrt(half**2 + 1e-5), -half / sqrt(half**2 + 1e-5)


def apply(head, texts=None, images=None):
    head.hidden[0].load_state_dict({"weight": tensor(HIDDEN_WEIGHTS), "bias": torch.zeros(2)})
    return head(SimpleNamespace(pooled=tensor([CLS]), states=tensor([[TOKEN]])), texts, images)


def test_equation_2():
    a, b = hidden_by_hand()
    head = MlmHead(BACKBONE, ["0", "1 2", "3"], inputs=["pooled", "blank"], dropout=0)
    assert apply(head)[0].tolist() == approx([a, 1.5 * a + 2.5 * b, -3 * b], abs=1e-5)


def test_the_tag_head_adds_its_clues_to_equation_2():
    """The tags are "0" and "1 2", then padding; the question is word 3. Their cosines with the answers are known."""
    images = SimpleNamespace(all_tags=lambda: Tags(tensor([[0, 1, 2, 3]]), tensor([[0, 1, 1, -1]])))
    texts = SimpleNamespace(ids=tensor([[0, 3]]), word_index=tensor([[-1, 0]]), image_index=tensor([0]))
    head = TagMlmHead(BACKBONE, ["0", "3"], inputs=["pooled", "blank"], dropout=0)
    head.gate.bias.data[3] = 10
    added = apply(head, texts, images) - apply(MlmHead(BACKBONE, ["0", "3"], inputs=["pooled", "blank"], dropout=0))
    assert added[0].tolist() == approx([2 + 2 + 2 * 5 * (1 + 9 / 34) / 2, 0.3 * 10], abs=1e-5)


def test_equations_3_and_4():
    targets = tensor([[0.0, 0, 1, 0], [1, 0, 0, 0]])
    assert mlm_loss(LOGITS, targets).item() == approx(-(log(0.2) + log(0.5)) / 2)


def test_an_answer_outside_the_list_adds_no_mlm_loss():
    assert mlm_loss(LOGITS, tensor([[0.0, 0, 1, 0], [0, 0, 0, 0]])).item() == approx(-log(0.2) / 2)


def test_the_candidates_are_the_top_k():
    assert top_candidates(LOGITS, 2).tolist() == [[1, 3], [0, 3]]
    assert top_candidates(LOGITS, 8)[0].tolist() == [1, 3, 2, 0]


def test_equation_7():
    a, b = hidden_by_hand()
    head = ItmHead(BACKBONE, dropout=0)
    head.output.load_state_dict({"weight": tensor([[2.0, -1.0]]), "bias": tensor([0.25])})
    assert apply(head).tolist() == approx([2 * a - b + 0.25], abs=1e-5)


def test_equations_8_to_10():
    """The first question's answer is its second candidate; the second question's is not among its candidates."""
    scores, candidates = tensor([[0.5, 2.0], [-1.0, 0.3]]), tensor([[1, 3], [0, 3]])
    first = (log(1 - sigmoid(0.5)) + log(sigmoid(2.0))) / 2
    second = (log(1 - sigmoid(-1.0)) + log(1 - sigmoid(0.3))) / 2
    targets = tensor([[0.0, 0, 0, 1], [0, 1, 0, 0]])
    assert itm_loss(scores, candidates, targets).item() == approx(-(first + second) / 2)


def test_equation_12():
    candidates = candidates_of(LOGITS, tensor([[1, 3], [0, 3]]), p2=tensor([[0.0, 1.0], [0.0, 0.5]]))
    totals = PAPERS.totals(candidates)
    assert totals[0].tolist() == approx([0.4 + 0.5, 0.3 + sigmoid(1.0)])
    assert totals[1].tolist() == approx([0.5 + 0.5, 0.3 + sigmoid(0.5)])
    assert PAPERS.choose(candidates).tolist() == [3, 0]


def test_another_score_counts_with_its_weight():
    candidates = candidates_of(LOGITS[:1], tensor([[1, 3]]), p2=tensor([[0.0, 0.0]]), own=tensor([[0.0, 2.0]]))
    assert Combiner({"own": 0.5}).totals(candidates)[0].tolist() == approx([0.9 + 0.25, 0.8 + sigmoid(2.0) / 2])
    assert [Combiner({"own": weight}).choose(candidates).item() for weight in (0, 0.5)] == [1, 3]


def test_a_tie_goes_to_the_higher_mlm_rank():
    candidates = candidates_of(torch.zeros(1, 4), tensor([[2, 0]]), p2=tensor([[0.7, 0.7]]))
    assert PAPERS.choose(candidates).tolist() == [2]


def test_scores_are_summed_in_fp32():
    candidates = candidates_of(tensor([[0.0, 0.002]]).bfloat16(), tensor([[0, 1]]), p2=tensor([[9.0, 9.0]]).bfloat16())
    assert (PAPERS.totals(candidates).dtype, PAPERS.choose(candidates).item()) == (torch.float32, 1)


@pytest.mark.parametrize("count", range(1, 9))
def test_sampled_candidates_estimate_equation_10_without_bias(count):
    """Over evenly spread draws, each rank is taken equally often, and never twice for one question."""
    sample = sample_candidates(torch.arange(8).expand(8, 8), count, (torch.arange(8) + 0.5) / 8)
    assert sample.flatten().bincount().tolist() == [count] * 8
    assert {len(set(row)) for row in sample.tolist()} == {count}
