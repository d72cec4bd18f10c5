"""What DPT, and any other method, may rely on in every backbone."""

from dataclasses import astuple, replace

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt.backbones.interface import Site
from mmf_dpt.dpt.prompts import PromptBuilder, batch_prompts
from tests.support.tiny import batch_images, load_backbone, random_regions

QUESTIONS = ["What color is the cubes on the big table?", "Is it red?"]
DECLARATIONS = ["the cubes is [MASK].", "[MASK]"]
IMAGES = [random_regions(2, ["red cube", "table"], seed=1), random_regions(4, ["ball"] * 4, seed=2)]


@pytest.fixture(params=["text", "links", "none"], scope="module")
def backbone(request, bert):
    return load_backbone(bert, tags=request.param).requires_grad_(False)


def inputs(backbone, rows=(0, 1), images=IMAGES):
    builder = PromptBuilder(backbone.tokenizer, 1)
    prompts = builder.declared([QUESTIONS[row] for row in rows], [DECLARATIONS[row] for row in rows])
    return batch_prompts(prompts), backbone.encode_images(batch_images(backbone, [images[row] for row in rows]))


@pytest.mark.parametrize("row", [0, 1])
def test_padding_changes_nothing(backbone, row):
    together, alone = backbone.read(*inputs(backbone)), backbone.read(*inputs(backbone, [row]))
    for both, one in zip(astuple(together), astuple(alone), strict=True):
        assert_close(both[row, ..., : one.shape[-1]], one[0], atol=1e-5, rtol=0)


def test_many_texts_read_one_encoded_image(backbone):
    texts, images = inputs(backbone)
    shared = backbone.read(replace(texts, image_index=torch.tensor([1, 1])), images)
    assert_close(shared.summary, backbone.read(*inputs(backbone, images=[IMAGES[1]] * 2)).summary)


def test_only_the_question_vector_is_blind_to_the_image(backbone):
    first, second = (backbone.read(*inputs(backbone, images=images)) for images in (IMAGES, IMAGES[::-1]))
    assert_close(first.question, second.question)
    for name in ("summary", "states", "image"):
        assert (getattr(first, name) - getattr(second, name)).abs().max() > 1e-3


def test_the_image_vector_is_the_mean_of_the_real_regions(backbone):
    texts, images = inputs(backbone)
    assert_close(backbone.read(texts, images).image[0], images.states[0, :2].mean(0))


def test_refine_gets_distributions_and_may_leave_them(backbone):
    calls = []

    def unchanged(site, log_attention, mask, context):
        calls.append((site, mask.tolist(), context.question.shape))
        assert_close(log_attention.exp().sum(-1), torch.ones(log_attention.shape[:-1]))
        return log_attention

    assert_close(astuple(backbone.read(*inputs(backbone), unchanged)), astuple(backbone.read(*inputs(backbone))))
    assert calls == [(Site("regions"), [[True, True, False, False], [True] * 4], (2, backbone.hidden_size))]


def test_refine_moves_weight_among_the_regions_and_keeps_their_total(backbone):
    prior = torch.tensor([[0.25, 0.75, 0, 0], [0.1, 0.2, 0.3, 0.4]])
    plain = backbone.read(*inputs(backbone))
    refined = backbone.read(*inputs(backbone), lambda _, log, *__: prior.log()[:, None, None].expand_as(log))
    assert_close(refined.attention, plain.attention.sum(-1, keepdim=True) * prior[:, None])
    assert (refined.states - plain.states).abs().max() > 1e-4


def test_priors_map_to_tokens_and_regions(backbone):
    texts, images = inputs(backbone)
    by_word = torch.zeros(2, 8)
    by_word[0, 4], by_word[1, 1] = 1, 1  # "cubes" has two tokens, and "it" one.
    by_token = backbone.map_word_prior(by_word, texts)
    assert (by_token[0, 5:7].tolist(), by_token[1, 2].item(), by_token.sum().item()) == ([0.5, 0.5], 1, 2)
    by_region = backbone.map_box_prior(torch.ones(2, 6), torch.zeros(2, 6, 4), images)
    assert by_region.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]


def test_bf16_stays_close(backbone):
    with torch.autocast("cpu", torch.bfloat16):
        mixed = backbone.read(*inputs(backbone), lambda _, log, *__: log)
    assert_close(mixed.summary.float(), backbone.read(*inputs(backbone)).summary, atol=0.15, rtol=0)
