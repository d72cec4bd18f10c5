"""HuggingFaceTB/SmolVLM-256M-Instruct, on a picture that is drawn here."""

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt import Answerer, Example, build_model
from mmf_dpt.backbones.chat.trees import SharingReader
from tests.support.chat_models import Reference

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
INSTRUCTION = "\nAnswer with a single word or phrase."
QUESTIONS = ["What color is the circle?", "What is the color of the square on the right side of the picture?"]
REPLIES = {"red": "Red.", "light blue": "Light blue."}


@pytest.fixture(scope="module")
def reference():
    return Reference(SMOLVLM)


def test_with_shared_and_cached_prefixes_its_likelihoods_are_transformers(photo, reference):
    model = build_model(list(REPLIES), {"task": "baseline", "backbone": {"type": "vlm", "tower": "cached"}})
    assert isinstance(model.backbone.reader, SharingReader)
    output = model.infer(model.batch([Example(photo, question) for question in QUESTIONS]), None)
    for question, ours in zip(QUESTIONS, output.mlm_logits, strict=True):
        theirs = [reference.token_scores(photo, question + INSTRUCTION, reply).sum() for reply in REPLIES.values()]
        assert_close(ours, torch.stack(theirs), atol=1e-3, rtol=0)


def test_its_free_answers_are_generates(photo, reference):
    ours = [answer.answer for answer in Answerer.load(SMOLVLM)(photo, QUESTIONS)]
    assert ours == [reference.generate(photo, question + INSTRUCTION) for question in QUESTIONS]
    assert ours[0] == "Red"
