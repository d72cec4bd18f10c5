"""Salesforce/blip-vqa-base, on a picture that is drawn here."""

import torch
from torch.testing import assert_close

from mmf_dpt import Answerer, Example, build_model
from tests.support.blip import Reference

BLIP = "Salesforce/blip-vqa-base"
QUESTIONS = ["What color is the circle?", "What is the color of the square on the right side of the picture?"]
ANSWERS = ["red", "blue", "light blue", "black and white"]


@torch.no_grad()
def test_with_declarations_and_padding_its_logits_are_transformers(photo):
    model = build_model(ANSWERS, {"backbone": {"type": "blip", "tower": "frozen"}}).eval()
    output = model.infer(model.batch([Example(photo, question) for question in QUESTIONS]), None)
    decoder = model.backbone.answer_decoder
    first_logits = decoder.token_logits(decoder.start(output.backbone).states)
    reference = Reference(BLIP)
    states = reference.see(photo)
    for row, question in enumerate(QUESTIONS):
        assert_close(first_logits[row], reference.token_logits(states, question, "red")[0][0], atol=1e-4, rtol=0)
        theirs = [reference.log_likelihood(states, question, answer) for answer in ANSWERS]
        assert_close(output.mlm_logits[row], torch.stack(theirs), atol=1e-4, rtol=0)


def test_it_answers_by_name_with_no_training(photo):
    assert [answer.answer for answer in Answerer.load(BLIP)(photo, QUESTIONS)] == ["red", "blue"]
