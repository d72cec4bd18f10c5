"""Each shortcut gives what the plain way does. How much it saves is in benchmarks/."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmf.common.registry import registry
from mmf.modules.metrics import BaseMetric
from torch.nn import functional as F
from torch.testing import assert_close

from benchmarks.meters import counting
from benchmarks.patterns import answer_split, deciding_like
from benchmarks.plain import PlainDpt
from benchmarks.speed import training_errors
from mmf_dpt.dpt.rerank import NEVER, match_all, match_contenders, rerank, top_candidates
from mmf_dpt.launch.job import configure, load_trainer
from mmf_dpt.modules.dropout import Dropout
from mmf_dpt.modules.encoder import Encoder, EncoderConfig, Layer, log_attention_of
from mmf_dpt.modules.matmul import ROWS_TO_REORDER, Linear
from mmf_dpt.modules.packing import Packing
from mmf_dpt.plugins.datasets.fields import model_inputs
from tests.support.runs import command

# Among them are ties, and scores whose probability rounds to 0 or 1.
SCORES = st.lists(st.sampled_from([-200.0, -20.0, -1.0, 0.0, 0.5, 3.0, 17.0, 200.0]), min_size=15, max_size=15)
MASK = torch.tensor([[1, 1, 0, 1, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 1]], dtype=torch.bool)


@given(SCORES, SCORES, st.integers(1, 5))
def test_pruning_keeps_every_answer(mlm, itm, count):
    mlm, itm = torch.tensor(mlm).view(3, 5), torch.tensor(itm).view(3, 5)
    candidates = top_candidates(mlm, count)
    whole = match_all(candidates, lambda *pairs: itm[pairs])
    pruned = match_contenders(mlm, candidates, lambda *pairs: itm[pairs])
    assert rerank(mlm, candidates, pruned)[1].tolist() == rerank(mlm, candidates, whole)[1].tolist()


def test_only_the_candidates_that_can_still_win_get_a_pass():
    mlm, asked = torch.tensor([[0.7, 0.2, 0.1], [0.4, 0.35, 0.25], [0.4, 0.35, 0.25]]).log(), []
    p2 = torch.tensor([[0.6, 0.9, 0.9], [0.5, 0.95, 0.9], [0.5, 0.5, 0.9]])

    def match(questions, answers):
        asked.append(questions.tolist())
        return p2[questions, answers].logit()

    match_contenders(mlm, top_candidates(mlm, 3), match)
    assert asked == [[0, 1, 2], [1, 2], [2]]


def test_a_run_prunes_only_where_it_wants_nothing_but_answers(run, trained, outputs, monkeypatch):
    class TopScore(BaseMetric):
        def __init__(self):
            super().__init__("top_score")

        def calculate(self, batch, output):
            return output["scores"].max()

    def skips(*options):
        """The roles in which a candidate was skipped."""
        outputs.clear()
        saved = run(f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}", "optimizer.params.lr=0", *options)
        assert saved.predictions == trained.predictions
        return {batch.dataset_type for batch, output in outputs if (output["itm_logits"] == NEVER).any()}

    monkeypatch.setitem(registry.mapping["metric_name_mapping"], "top_score", TopScore)
    assert skips("training.max_updates=1", "dataset_config.dpt_gqa.held_out=0.25") == {"test"}
    assert skips("run_type=test", "evaluation.prune=false") == set()
    assert skips("run_type=test", "evaluation.metrics=[top_score]") == set()


@pytest.fixture
def load(config, tmp_path):
    return lambda *options: load_trainer(configure([f"config={config}", f"env.save_dir={tmp_path}", *options]))


def first_batch(trainer, count):
    with trainer.batches(trainer.datasets["test"], [list(range(count))]) as batches:
        return next(batches)


@pytest.mark.parametrize(("published", "questions"), [(True, 3), (False, 29)])
def test_the_loss_and_the_gradient_are_those_of_transformers_bert(load, monkeypatch, published, questions):
    """29 questions need several passes, each of which is redone for its gradient."""
    monkeypatch.setattr("benchmarks.plain.PUBLISHED_POSITIONS", (64, 9))
    trainer = load("run_type=test")
    errors = training_errors(trainer.model.dpt, PlainDpt(trainer.model.dpt, published), first_batch(trainer, questions))
    assert max(errors.values()) < 1e-5


def test_an_untrained_model_can_be_made_to_need_a_trained_ones_passes(load, trained):
    small = answer_split(
        load("run_type=test", f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}"), "fp32", True
    )
    trainer = load("run_type=test")
    with deciding_like(dpt := trainer.model.dpt, small, range(29)), counting(dpt.backbone.bert.encoder) as tally:
        output = dpt.eval()(*model_inputs(first_batch(trainer, 29)), prune=True)
    assert (output.answers.tolist(), tally.texts) == (small.answers.tolist(), small.passes.sum())
    assert tally.texts < 29 * 4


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
    query, key, value = map(layer._split, (layer.query(asking), layer.key(inputs), layer.value(inputs)))
    attention = (log_attention_of(query, key, MASK) + shift).exp()
    expected = layer._finish(asking, layer._join(attention @ value)), attention
    assert_close(layer.forward_rows(packing.pack(inputs), packing, rows, shift.add), expected)


def test_a_large_product_in_bf16_and_its_gradients_are_torchs():
    torch.manual_seed(0)
    layer, inputs = Linear(24, 40), torch.randn(ROWS_TO_REORDER, 24, requires_grad=True)
    weight, leaves = torch.randn(ROWS_TO_REORDER, 40), [inputs, *layer.parameters()]
    with torch.autocast("cpu", torch.bfloat16):
        outputs = layer(inputs), F.linear(*leaves)
    results = ([each, *torch.autograd.grad((each * weight).sum(), leaves)] for each in outputs)
    assert_close(*results, atol=0.01, rtol=0.01)


def test_help_loads_no_heavy_library():
    said = command("mmf-dpt", "--help", PYTHONPROFILEIMPORTTIME="1").stderr
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert loaded & {"typer", "torch", "numpy", "pyarrow", "transformers", "mmf"} == {"typer"}


def test_scoring_takes_batches_of_its_own_size(run, trained, outputs):
    saved = run(
        "run_type=test", f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}", "evaluation.batch_size=20"
    )
    assert ([len(batch["row"]) for batch, _ in outputs], saved.predictions) == ([20, 9], trained.predictions)
