"""`Answerer`'s shortcuts: whole images in a batch, pruning for one answer, its precisions, and a quick start."""

import random
import shutil
from statistics import median
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mmf_dpt import Answerer, UserError, save_model
from mmf_dpt.answering import batching
from mmf_dpt.backbones.blip import BlipTower
from mmf_dpt.modules.int8 import FEATURES_IN_A_GROUP, Int8Matmul, has_fast_int8
from mmf_dpt.modules.matmul import Matmul, OneDnnMatmul, fastest_matmul_class
from mmf_dpt.modules.packing import Packing
from mmf_dpt.modules.shared_attention import KeysValues, attend
from tests.support.models import gqa_examples, tiny_model
from tests.support.runs import command

needs_int8 = pytest.mark.skipif(not has_fast_int8(torch.device("cpu")), reason="The CPU has no AVX2.")


@pytest.fixture(scope="module")
def export(weights, tmp_path_factory):
    model = tiny_model(weights["blip"], "blip", candidates=4)
    torch.nn.init.normal_(model.dpt.scorer.itm_head.output.weight, std=3)
    save_model(model, folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.fixture(scope="module")
def asked(gqa):
    """Photos and questions, in no order."""
    examples = gqa_examples(gqa, "testdev", photos=True)
    random.Random(0).shuffle(examples)
    return [each.image for each in examples], [each.question for each in examples]


@given(st.lists(st.sampled_from([1, 2, 30, 64, 65, 128, 300]), max_size=20), st.randoms(use_true_random=True))
def test_a_batch_has_whole_images_and_is_bounded(counts, draws):
    images = [image for image, count in enumerate(counts) for _ in range(count)]
    draws.shuffle(images)
    batches = batching.batches_by_image(images)
    assert sorted(number for batch in batches for number in batch) == list(range(len(images)))
    in_each = [{images[number] for number in batch} for batch in batches]
    for batch, own in zip(batches, in_each, strict=True):
        assert len(own) <= batching.IMAGES_IN_A_BATCH
        assert len(batch) <= (batching.QUESTIONS_ON_ONE_IMAGE if len(own) == 1 else batching.QUESTIONS_IN_A_BATCH)
    assert sum(map(len, in_each)) == sum(3 if count == 300 else 1 for count in counts)


def test_each_photo_is_encoded_once_and_the_answers_keep_their_order(export, asked, monkeypatch):
    answerer = Answerer.load(export)
    alone = [answerer(*pair) for pair in zip(*asked, strict=True)]
    encoded, forward = [], BlipTower.forward
    monkeypatch.setattr(BlipTower, "forward", lambda *given: encoded.append(len(given[2].sizes)) or forward(*given))
    monkeypatch.setattr(batching, "QUESTIONS_IN_A_BATCH", 8)
    together = answerer(*asked)
    assert sum(encoded) == len(set(asked[0])) > 2
    assert [(each.question, each.answer) for each in together] == [(each.question, each.answer) for each in alone]
    assert [each.confidence for each in together] == pytest.approx([each.confidence for each in alone], abs=1e-4)


def test_a_damaged_photo_that_is_read_ahead_is_named(export, asked, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "IMAGES_IN_A_BATCH", 1)
    (tmp_path / "cut.jpg").write_bytes(asked[0][0].read_bytes()[:200])
    with pytest.raises(UserError, match=r"Cannot read the photo .*cut\.jpg"):
        Answerer.load(export)([asked[0][0], tmp_path / "cut.jpg"], "Is it red?")


def test_the_best_answer_alone_takes_fewer_passes_and_is_the_same(export, asked):
    answerer = Answerer.load(export)
    passes = []
    answerer.model.dpt.scorer.itm_head.register_forward_hook(lambda _, __, logits: passes.append(len(logits)))
    best = [answer.candidates[0] for answer in answerer(*asked, top_k=1)]
    assert sum(passes) < 4 * len(best)
    expected = [answer.candidates[0] for answer in answerer(*asked)]
    assert [each.answer for each in best] == [each.answer for each in expected]
    assert [each.score for each in best] == pytest.approx([each.score for each in expected], abs=1e-5)


def test_the_precision_is_the_callers_in_the_tower_too(export, asked, monkeypatch):
    mixed, forward = [], BlipTower.forward
    monkeypatch.setattr(
        BlipTower, "forward", lambda *given: mixed.append(torch.is_autocast_enabled("cpu")) or forward(*given)
    )
    for precision in (None, "bf16"):
        Answerer.load(export, "cpu", precision=precision)(asked[0][0], "Is it red?")
    assert mixed == [False, True]
    with pytest.raises(UserError, match=r"precision cannot be .int4."):
        Answerer.load(export, precision="int4")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This torch has no oneDNN.")
@pytest.mark.parametrize(
    ("cpu", "dtype", "expected"),
    [
        ("Intel Xeon", torch.float32, Matmul),
        ("Intel Xeon", torch.bfloat16, OneDnnMatmul),
        ("AMD EPYC", torch.float32, OneDnnMatmul),
    ],
)
def test_with_avx512_only_intels_matmuls_in_fp32_go_to_mkl(cpu, dtype, expected, monkeypatch):
    capabilities = {"cpu_name": cpu, "avx2": True, "avx512_f": True, "avx512_bf16": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert fastest_matmul_class(dtype, torch.device("cpu")) is expected


@pytest.mark.parametrize("has_amx", [False, True])
@pytest.mark.parametrize("trains", [False, True])
def test_attention_in_bf16_is_right_and_is_fused_only_to_answer_on_amx(has_amx, trains, monkeypatch):
    inputs = torch.randn(3, 2, 4, 40, 8, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_(trains)
    mask = torch.arange(40) < torch.tensor([[40], [25]])
    expected = F.scaled_dot_product_attention(*inputs.float(), mask[:, None, None]).transpose(1, 2)
    fused = Mock(wraps=F.scaled_dot_product_attention)
    monkeypatch.setattr(F, "scaled_dot_product_attention", fused)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": has_amx})
    padded = attend(inputs[0], KeysValues(*inputs[1:]), mask[:, None, None])
    packed = Packing(mask).attend(*inputs.transpose(2, 3)[:, mask], 0.0)
    torch.testing.assert_close(padded.float(), expected.flatten(2), atol=0.03, rtol=0)
    torch.testing.assert_close(packed.float(), expected[mask], atol=0.03, rtol=0)
    assert fused.call_count == (2 if has_amx and not trains else 0)


@needs_int8
def test_int8_comes_close_on_blip_and_is_refused_where_it_would_do_nothing(export, asked, weights, tmp_path):
    exact, rounded = (Answerer.load(export, "cpu", precision=name)(*asked) for name in ("fp32", "int8"))
    errors = [abs(a.candidates[0].score - b.candidates[0].score) for a, b in zip(exact, rounded, strict=True)]
    assert 0 < median(errors) < 0.02
    save_model(tiny_model(weights["vinvl"]), tmp_path / "vinvl")
    with pytest.raises(UserError, match="int8 is for BLIP"):
        Answerer.load(tmp_path / "vinvl", "cpu", precision="int8")


@needs_int8
@pytest.mark.parametrize("has_bias", [False, True])
def test_in_int8_a_large_feature_spoils_neither_other_groups_nor_other_rows(has_bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(FEATURES_IN_A_GROUP + 8, 16, has_bias).requires_grad_(False)
    layer.weight[:, -8:] = 0
    inputs = torch.randn(2, 3, layer.in_features)
    inputs[0, 0, -1], inputs[0, 1, 0], inputs[1, 1], inputs[1, 2] = 1e4, 1e4, 0, -3
    errors = (Int8Matmul(layer)(inputs) - layer(inputs)).abs().amax(2)
    assert (errors > 0.06).tolist() == [[False, True, False], [False] * 3]


@needs_int8
@pytest.mark.parametrize("features", [63, 64])
@pytest.mark.parametrize("rows", [1, 50])
def test_in_int8_the_largest_inputs_and_weights_do_not_overflow(features, rows):
    torch.manual_seed(0)
    layer = torch.nn.Linear(features, 40, bias=False).requires_grad_(False)
    layer.weight[0], layer.weight[1] = 0.1, -0.1
    inputs = torch.ones(rows, features)
    torch.testing.assert_close(Int8Matmul(layer)(inputs), layer(inputs), rtol=0.01, atol=0.02)


def test_without_avx2_int8_gives_way_and_says_so(export, monkeypatch, capsys):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert Answerer.load(export, "cpu", precision="int8").precision.name == "fp32"
    assert "int8 needs an x86 CPU with AVX2" in capsys.readouterr().err


def test_a_loaded_model_outlives_its_files(export, asked, tmp_path):
    """Its weights are mapped."""
    answerer = Answerer.load(shutil.copytree(export, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    assert answerer(*asked) == Answerer.load(export)(*asked)


def test_ask_imports_nothing_for_declarations_or_training_that_it_does_not_use(weights, asked):
    said = command("mmf-dpt", "ask", weights["blip"], asked[0][0], "Is it red?", PYTHONPROFILEIMPORTTIME="1").stderr
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert loaded & {"torch", "mmf", "nltk", "sklearn", "scipy.stats", "peft", "matplotlib"} == {"torch"}
