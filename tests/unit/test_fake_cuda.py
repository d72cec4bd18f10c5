"""The GPU path without a GPU, on tensors that have a device and a shape but no values."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from mmf_dpt.dpt.answers import answer_means
from mmf_dpt.dpt.model import TEXTS_IN_A_PASS
from mmf_dpt.dpt.scorer import HeadScorer
from tests.support.models import gqa_examples, tiny_model
from tests.support.tiny import COLOURS, load_backbone


def test_redone_passes_draw_the_same_dropout(bert, gqa, monkeypatch):
    def gradients():
        model = tiny_model(bert, backbone={"dropout": 0.3, "attention_dropout": 0.3}, head_dropout=0.3)
        loss = model(model.batch(gqa_examples(gqa, "val")[:3]))["dpt_itm"]
        return torch.autograd.grad(loss, list(model.backbone.parameters()))

    monkeypatch.setitem(TEXTS_IN_A_PASS, "cpu", 2)
    redone = gradients()
    monkeypatch.setattr("mmf_dpt.dpt.model.checkpoint", lambda function, *arguments, **_: function(*arguments))
    assert_close(redone, gradients())


def test_redone_passes_keep_the_gpus_random_state(bert, monkeypatch):
    dpt = tiny_model(bert).dpt
    kept = []
    monkeypatch.setitem(TEXTS_IN_A_PASS, "cuda", 2)
    monkeypatch.setattr(HeadScorer, "verify", lambda _, __, rows, ___: rows.float())
    with FakeTensorMode(allow_non_fake_inputs=True), monkeypatch.context() as patch:
        dpt.answer_ids = dpt.answer_lengths = rows = torch.zeros(6, dtype=torch.long, device="cuda")
        patch.setattr(torch.cuda, "_initialized", True)
        patch.setattr("torch.utils.checkpoint.get_device_states", lambda *given: (kept.append(given[0].device), []))
        dpt.match(None, rows, rows)
    assert kept == [torch.device("cuda", 0)] * 3


def test_answer_means_follow_the_word_vectors_to_the_gpu(bert):
    processor = load_backbone(bert).processor
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert answer_means(torch.zeros(processor.tokenizer.size, 4, device="cuda"), processor, COLOURS).is_cuda
