"""Equations 13 and 14, and calibration."""

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt.backbones.prompts import batch_prompts
from mmf_dpt.dpt.combiner import Combiner
from mmf_dpt.dpt.model import Dpt
from mmf_dpt.dpt.pretrained_heads import PretrainedItmHead, PretrainedMlmHead
from mmf_dpt.dpt.scorer import HeadScorer
from mmf_dpt.errors import UserError
from tests.support.published import head_outputs
from tests.support.tiny import VOCABULARY, batch_images, load_backbone
from tests.unit.test_vinvl import IMAGES, read

ANSWERS = ["red", "fire truck", "cubes"]


def test_equations_13_and_14(weights):
    backbone = load_backbone(weights["vinvl"])
    _, output = read(backbone)
    words, match = head_outputs(backbone, output)
    pieces = [["red"], ["fire", "truck"], ["cube", "##s"]]
    means = torch.stack([words[:, list(map(VOCABULARY.index, own))].mean(1) for own in pieces], dim=1)
    assert_close(PretrainedMlmHead(backbone, ANSWERS, ["pooled", "blank"], 0)(output, None, None), means)
    assert_close(PretrainedItmHead(backbone, 0)(output, None, None).sigmoid(), match)


def test_calibration_takes_off_the_scores_of_a_blank_image_when_answering(weights):
    backbone = load_backbone(weights["vinvl"])
    prompts, images = batch_prompts(read(backbone)[0]), batch_images(backbone, IMAGES)
    head = PretrainedMlmHead(backbone, ANSWERS, ["blank"], 0)
    plain, calibrated = (
        Dpt(backbone, HeadScorer(head), ANSWERS, Combiner(), calibration=weight).eval() for weight in (0, 0.25)
    )
    seen, blank = plain(prompts, images).mlm_logits, plain(prompts, images.blank()).mlm_logits
    assert_close(calibrated(prompts, images).mlm_logits, seen - 0.25 * blank)
    assert_close(calibrated.train()(prompts, images).mlm_logits, seen)


def test_a_head_that_the_weights_lack_is_named(weights, tmp_path):
    with pytest.raises(UserError, match="no ITM head"):
        PretrainedItmHead(load_backbone(weights["vilt"], "vilt"), 0)
    state = torch.load(weights["uniter"] / "uniter-base.pt")
    torch.save({key: value for key, value in state.items() if not key.startswith("cls")}, tmp_path / "tuned.pt")
    headless = load_backbone(tmp_path / "tuned.pt", "uniter", tokenizer=str(weights["uniter"]))
    with pytest.raises(UserError, match="no MLM head"):
        PretrainedMlmHead(headless, ANSWERS, ["blank"], 0)
