"""Grad-CAM, against the same map from transformers' own BLIP."""

import numpy as np
import torch
from torch.testing import assert_close

from mmf_dpt import Answerer, Example
from mmf_dpt.answering.explanations import evidence_for
from mmf_dpt.data.questions.asked import Question
from mmf_dpt.model.grad_cam_prior import GradCamPrior
from tests.support.blip import Reference
from tests.support.models import tiny_model
from tests.support.tiny import random_photo

PHOTOS = [random_photo(48, 32), random_photo(32, 40, seed=1)]
ASKED = [(PHOTOS[0], "What color is the cube?"), (PHOTOS[1], "Is it red?"), (PHOTOS[0], "Is it red?")]


def plain_grad_cam(weights, photo, question, answer=None):
    """[T, patches] in the first layer, for the `answer` or else the best."""
    reference = Reference(weights)
    kept = []

    def keep(_, __, attention):
        attention.retain_grad()
        kept.append(attention)

    reference.model.text_encoder.encoder.layer[0].crossattention.self.dropout.register_forward_hook(keep)
    ids = reference.tokenizer(question, return_tensors="pt").input_ids
    states = reference.model.text_encoder(ids, encoder_hidden_states=reference.see(photo))[0]
    start = torch.tensor([[reference.model.config.text_config.bos_token_id]])
    logits = reference.model.text_decoder(start, encoder_hidden_states=states).logits[0, 0]
    (logits.max() if answer is None else logits[reference.tokenizer(answer).input_ids[1]]).backward()
    [attention] = kept
    return (attention * attention.grad.clamp(min=0)).detach()[0].mean(0)[:, 1:]


def test_the_picture_is_attention_times_the_answers_positive_gradient(weights):
    model = tiny_model(weights["blip"], "blip", backbone={"attention_layer": 1, "tower": "frozen"}).eval()
    trained = [weight.requires_grad for weight in model.parameters()]
    answers = ["red", "yes", "not listed"]
    ours = evidence_for(model, model.batch([Example(*each) for each in ASKED]), answers)
    theirs = [
        plain_grad_cam(weights["blip"], *each, answer).sum(0) for each, answer in zip(ASKED, answers, strict=True)
    ]
    assert_close(ours[:, 1:], torch.stack(theirs), atol=1e-6, rtol=1e-3)
    assert ours[:, 1:].all() and not ours[:, 0].any()
    assert [weight.requires_grad for weight in model.parameters()] == trained


def test_the_prior_is_that_map_word_by_word(weights):
    priors = GradCamPrior(str(weights["blip"]), None, 1)([Question(text, photo) for photo, text in ASKED])
    for prior, (photo, question) in zip(priors, ASKED, strict=True):
        assert prior.weights.shape == (len(question.split()), 16)
        assert_close(torch.tensor(prior.weights.sum(0)), plain_grad_cam(weights["blip"], photo, question).sum(0))
        assert np.array_equal(prior.boxes[-1, 2:], photo.size)


def test_it_works_in_any_precision_and_without_a_decoder(weights):
    answerer = Answerer.load(weights["blip"], precision="int8")
    with answerer.precision.autocast():
        assert evidence_for(answerer.model, answerer.batch(PHOTOS[:1], ["Is it red?"]), ["yes"]).any()
    model = tiny_model(weights["blip"], "blip", backbone={"decoder": False}).eval()
    assert evidence_for(model, model.batch([Example(*ASKED[0])]), ["red"]).any()
