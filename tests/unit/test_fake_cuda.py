"""The GPU path without a GPU, on tensors that have a device and a shape but no values."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from mmf_dpt.dpt.heads import ItmHead, MlmHead
from mmf_dpt.dpt.model import TEXTS_IN_A_PASS, Dpt
from mmf_dpt.dpt.prompts import answer_means, batch_prompts
from tests.support.tiny import COLOURS, batch_images, load_backbone
from tests.unit.test_vinvl import IMAGES, read


def reranker(bert):
    backbone = load_backbone(bert, dropout=0.3, attention_dropout=0.3)
    return Dpt(backbone, COLOURS, MlmHead(backbone, COLOURS, ["blank"], 0.3), ItmHead(backbone, 0.3)).train()


def test_redone_passes_draw_the_same_dropout(bert, monkeypatch):
    def gradients():
        dpt = reranker(bert)
        output = dpt(batch_prompts(read(dpt.backbone)[0]), batch_images(dpt.backbone, IMAGES))
        return torch.autograd.grad(output.itm_logits.sum(), list(dpt.backbone.parameters()))

    monkeypatch.setitem(TEXTS_IN_A_PASS, "cpu", 2)
    redone = gradients()
    monkeypatch.setattr("mmf_dpt.dpt.model.checkpoint", lambda function, *arguments, **_: function(*arguments))
    assert_close(redone, gradients())


def test_redone_passes_keep_the_gpus_random_state(bert, monkeypatch):
    dpt, kept = reranker(bert), []
    monkeypatch.setitem(TEXTS_IN_A_PASS, "cuda", 2)
    monkeypatch.setattr("mmf_dpt.dpt.model.fill_blanks", lambda _, rows, __: rows)
    monkeypatch.setattr(Dpt, "_score", lambda _, __, rows, *___: rows.float())
    with FakeTensorMode(allow_non_fake_inputs=True), monkeypatch.context() as patch:
        dpt.answer_ids = dpt.answer_lengths = rows = torch.zeros(6, dtype=torch.long, device="cuda")
        patch.setattr(torch.cuda, "_initialized", True)
        patch.setattr("torch.utils.checkpoint.get_device_states", lambda *given: (kept.append(given[0].device), []))
        dpt.match(dpt.itm_head, None, None, None, rows, rows)
    assert kept == [torch.device("cuda", 0)] * 3


def test_answer_means_follow_the_word_vectors_to_the_gpu(bert):
    tokenizer = load_backbone(bert).tokenizer
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert answer_means(torch.zeros(tokenizer.size, 4, device="cuda"), tokenizer, COLOURS).is_cuda
