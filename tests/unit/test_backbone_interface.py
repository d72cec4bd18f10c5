"""What DPT, and any other method, may rely on in every backbone."""

from copy import deepcopy
from dataclasses import astuple, replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from mmf_dpt.backbones.patches import PatchGrid
from mmf_dpt.backbones.processor import batch_regions
from mmf_dpt.backbones.prompts import DYNAMIC_TOKENS, PromptBuilder, batch_prompts
from tests.support.tiny import BACKBONES, batch_images, load_backbone, random_photo, random_regions

QUESTIONS = ["What color is the cubes on the big table?", "Is it red?"]
DECLARATIONS = ["the cubes is [MASK].", "[MASK]"]
IMAGES = [random_regions(2, ["red cube", "table"], seed=1), random_regions(4, ["ball"] * 4, seed=2)]
PATCHES = [PatchGrid(10, 8).cut(random_photo(16, 10)), PatchGrid(16, 8).cut(random_photo(20, 20))]


@pytest.fixture(params=["text", "links", "none", *BACKBONES[1:]], scope="module")
def backbone(request, bert, weights):
    if request.param in BACKBONES:
        return load_backbone(weights[request.param], request.param).requires_grad_(False)
    return load_backbone(bert, tags=request.param).requires_grad_(False)


def image_batch(backbone, places):
    if backbone.processor.reads_photos:
        return batch_regions([PATCHES[place] for place in places])
    return batch_images(backbone, [IMAGES[place] for place in places])


def inputs(backbone, rows=(0, 1), order=(0, 1)):
    builder = PromptBuilder(backbone.processor.tokenizer, 1)
    prompts = builder.declared([QUESTIONS[row] for row in rows], [DECLARATIONS[row] for row in rows])
    return batch_prompts(prompts), backbone.encode_images(image_batch(backbone, [order[row] for row in rows]))


@pytest.mark.parametrize("row", [0, 1])
def test_padding_changes_nothing(backbone, row):
    together, alone = backbone(*inputs(backbone)), backbone(*inputs(backbone, [row]))
    for both, one in zip(astuple(together), astuple(alone), strict=True):
        assert_close(both[row, ..., : one.shape[-1]], one[0], atol=1e-5, rtol=0)


def test_many_texts_read_one_encoded_image(backbone):
    texts, images = inputs(backbone)
    shared = backbone(replace(texts, image_index=torch.tensor([1, 1])), images)
    assert_close(shared.pooled, backbone(*inputs(backbone, order=(1, 1))).pooled)


def test_only_the_question_vector_is_blind_to_the_image(backbone):
    first, second = (backbone(*inputs(backbone, order=order)) for order in [(0, 1), (1, 0)])
    assert_close(first.question, second.question)
    for name in ("pooled", "states", "image"):
        assert (getattr(first, name) - getattr(second, name)).abs().max() > 1e-3


def test_the_image_vector_is_the_mean_of_the_real_regions(backbone):
    texts, images = inputs(backbone)
    assert_close(backbone(texts, images).image[0], images.states[0, :2].mean(0))


def test_refine_gets_distributions_and_may_leave_them(backbone):
    calls = []

    def unchanged(site, log_attention, mask, context):
        calls.append((site, mask.sum(1).tolist(), context.question.shape))
        assert_close(log_attention.exp().sum(-1), torch.ones(log_attention.shape[:-1]))
        return log_attention

    assert_close(astuple(backbone(*inputs(backbone), unchanged)), astuple(backbone(*inputs(backbone))))
    first, second = inputs(backbone)[0].mask.sum(1).tolist()
    places = {"words": [first, second], "regions": [2, 4], "joint": [2 * first, 4 * second]}
    assert calls == [(site, places[site.over], (2, backbone.hidden_size)) for site in backbone.sites]


def test_refine_moves_weight_among_the_regions_and_keeps_their_total(backbone):
    prior = torch.tensor([[0.25, 0.75, 0, 0], [0.1, 0.2, 0.3, 0.4]])
    plain = backbone(*inputs(backbone))

    def impose(site, log, mask, context):
        words = context.texts.mask / context.texts.mask.sum(1, keepdim=True)
        own = {"words": words, "regions": prior, "joint": (prior[..., None] * words[:, None]).flatten(1)}[site.over]
        return own.log().view(2, *[1] * (log.ndim - 2), -1).expand_as(log)

    refined = backbone(*inputs(backbone), impose)
    assert_close(refined.attention, plain.attention.sum(-1, keepdim=True) * prior[:, None])
    assert (refined.states - plain.states).abs().max() > 1e-4


def test_priors_map_to_tokens_and_regions(backbone):
    texts, images = inputs(backbone)
    by_word = torch.zeros(2, 8)
    by_word[0, 4], by_word[1, 1] = 1, 1  # "cubes" has two tokens, and "it" one.
    by_token = backbone.map_word_prior(by_word, texts)
    assert (by_token[0, 5:7].tolist(), by_token[1, 2].item(), by_token.sum().item()) == ([0.5, 0.5], 1, 2)
    by_region = backbone.map_box_prior(torch.ones(2, 6), F.pad(images.boxes, (0, 0, 0, 2)), texts, images)
    assert by_region.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]


def test_bf16_stays_close(backbone):
    with torch.autocast("cpu", torch.bfloat16):
        mixed = backbone(*inputs(backbone), lambda _, log, *__: log)
    assert_close(mixed.pooled.float(), backbone(*inputs(backbone)).pooled, atol=0.15, rtol=0)


def test_a_blank_image_hides_all_content(backbone):
    texts, _ = inputs(backbone)
    blanks = [backbone.encode_images(image_batch(backbone, order).blank()) for order in [(0, 1), (1, 0)]]
    assert_close(*(backbone(texts, blank).pooled for blank in blanks))


def test_every_weight_gets_a_gradient_and_learned_tokens_do_when_words_are_frozen(backbone):
    """Distributed training stalls on a weight that gets none."""
    learner = deepcopy(backbone).requires_grad_(True)
    learner.word_embeddings.requires_grad_(False)
    learner.add_tokens(DYNAMIC_TOKENS)
    prompts = PromptBuilder(learner.processor.tokenizer, 1, "dynamic").declared(QUESTIONS, ["[MASK]"] * 2)
    learner(batch_prompts(prompts), inputs(learner)[1]).states[..., ::2].sum().backward()
    assert [name for name, weight in learner.named_parameters() if weight.requires_grad and weight.grad is None] == []
    assert learner.learned_tokens.weight.grad.any(dim=1).all()
