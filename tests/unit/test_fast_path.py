"""Each shortcut gives what the plain way does. How much it saves is in benchmarks/."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from benchmarks.meters import counting
from mmf_dpt.dpt.combiner import Combiner
from mmf_dpt.dpt.rerank import top_candidates
from mmf_dpt.modules.dropout import Dropout
from mmf_dpt.modules.encoder import Encoder, EncoderConfig, Layer, log_attention_weights
from mmf_dpt.modules.packing import Packing
from tests.support.models import candidates_of, reranked
from tests.support.runs import command

# Among them are ties, and scores whose probability rounds to 0 or 1.
SCORES = st.lists(st.sampled_from([-200.0, -20.0, -1.0, 0.0, 0.5, 3.0, 17.0, 200.0]), min_size=15, max_size=15)
MASK = torch.tensor([[1, 1, 0, 1, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 1]], dtype=torch.bool)


@given(SCORES, SCORES, SCORES, st.integers(1, 5), st.sampled_from([0, 0.5, 3]))
def test_pruning_keeps_every_answer(mlm, itm, own, count, weight):
    mlm, itm, own = (torch.tensor(each).view(3, 5) for each in (mlm, itm, own))
    candidates = candidates_of(mlm, top_candidates(mlm, count), own=own[:, :count])
    combiner = Combiner({"own": weight})
    whole, pruned = (reranked(candidates, lambda *pairs: itm[pairs], 0, prune, combiner) for prune in (False, True))
    assert pruned == whole


def test_only_the_candidates_that_can_still_win_get_a_pass():
    mlm, asked = torch.tensor([[0.7, 0.2, 0.1], [0.4, 0.35, 0.25], [0.4, 0.35, 0.25]]).log(), []
    p2 = torch.tensor([[0.6, 0.9, 0.9], [0.5, 0.95, 0.9], [0.5, 0.5, 0.9]])

    def match(questions, answers):
        asked.append(questions.tolist())
        return p2[questions, answers].logit()

    reranked(candidates_of(mlm, top_candidates(mlm, 3)), match, prune=True)
    assert asked == [[0, 1, 2], [1, 2], [2]]


def test_the_operations_that_are_counted_are_those_that_are_done():
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    encoder, rows = Encoder(EncoderConfig(3, 16, 2, 40, "gelu", 1e-12, 0, 0)), torch.tensor([[0, 3]] * 2)
    with counting(encoder) as tally, sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        encoder(torch.randn(2, 7, 16), torch.ones(2, 7, dtype=torch.bool), rows)
    assert tally.operations == counter.get_total_flops()


def test_the_variable_length_kernel_is_given_each_sequence(monkeypatch):
    """A stand-in for it, with the real one's arguments. test_gpu.py runs that."""

    def by_hand(*arguments):
        names = [argument.name for argument in schema.arguments if not argument.has_default_value()]
        named = dict(zip(names, arguments, strict=True))
        query, key, value, starts, key_starts = arguments[:5]
        assert (starts.dtype, named["max_q"], named["max_k"], named["is_causal"]) == (torch.int32, 4, 4, False)
        spans = zip(pairwise(starts), pairwise(key_starts), strict=True)
        parts = ((query[a:b], key[c:d], value[c:d]) for (a, b), (c, d) in spans)
        heads_first = (F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in part)) for part in parts)
        return [torch.cat([part.transpose(0, 1) for part in heads_first])]

    schema = torch.ops.aten._flash_attention_forward.default._schema
    inputs = torch.randn(3, 8, 2, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = Packing(MASK).attend(*inputs.float(), 0.0)
    monkeypatch.setattr("mmf_dpt.modules.packing.has_variable_length_kernel", lambda _: True)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", by_hand)
    assert_close(Packing(MASK).attend(*inputs, 0.0).float(), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.3, 1.0])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    (dropped := Dropout(rate)(values := torch.ones(40_001, 3, requires_grad=True))).sum().backward()
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 3, abs=0.01)
    assert (dropped == 0).all(1).float().mean() == pytest.approx(rate**3, abs=0.01)
    assert (dropped.mean().item(), torch.equal(values.grad, dropped)) == (
        pytest.approx(float(rate < 1), abs=0.01),
        True,
    )
    assert Dropout(rate).eval()(values) is values


def test_dropout_follows_the_state_of_torchs_generator():
    def twice(seed):
        torch.manual_seed(seed)
        return [Dropout(0.5)(torch.ones(99)).tolist() for _ in range(2)]

    first, second = twice(0)
    assert twice(0) == [first, second] != twice(1) and first != second


def test_the_last_layer_needs_no_keys_or_values_even_where_its_weights_do_not_sum_to_one():
    """As after dropout."""
    torch.manual_seed(0)
    layer, packing = Layer(EncoderConfig(1, 16, 2, 40, "gelu", 1e-12, 0, 0)), Packing(MASK)
    inputs, rows, shift = torch.randn(3, 5, 16), torch.tensor([[0, 3], [0, 0], [4, 1]]), torch.randn(3, 2, 2, 5)
    asking = inputs.take_along_dim(rows[..., None], 1)
    query, key, value = map(layer._split_heads, (layer.query(asking), layer.key(inputs), layer.value(inputs)))
    attention = (log_attention_weights(query, key, MASK) + shift).exp()
    expected = layer._after_attention(asking, layer._merge_heads(attention @ value)), attention
    assert_close(layer.forward_rows(packing.pack(inputs), packing, rows, shift.add), expected)


def test_help_loads_no_heavy_library():
    said = command("mmf-dpt", "--help", PYTHONPROFILEIMPORTTIME="1").stderr
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert loaded & {"typer", "torch", "numpy", "pyarrow", "transformers", "mmf"} == {"typer"}
