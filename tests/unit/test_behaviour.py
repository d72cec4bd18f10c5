"""One suite for every backbone: plain, with DPT, with GAP and with both."""

from copy import deepcopy
from dataclasses import dataclass, replace

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt import Example, VqaModel, build_model, load_model, save_model
from mmf_dpt.dpt.answers import AnswerTokens, fill_blanks
from mmf_dpt.gap.refinement import FORMS, Gate
from tests.support.models import METHODS, gqa_examples, scores, step, tiny_model
from tests.support.tiny import BACKBONES, backbone_section


@dataclass
class Case:
    model: VqaModel
    examples: list[Example]
    dpt: bool
    gap: bool


@pytest.fixture(scope="module", params=[(kind, method) for kind in BACKBONES for method in METHODS], ids="-".join)
def case(request, weights, gqa, trained_grounder):
    """A model after one update, so that no weight is the one that it was built with."""
    kind, method = request.param
    dpt, gap = METHODS[method]
    model = tiny_model(weights[kind], kind, trained_grounder if gap else None, task="mlm_itm" if dpt else "baseline")
    examples = gqa_examples(gqa, "testdev", photos=kind == "vilt")[:6]
    step(model, model.batch(examples), torch.optim.SGD(model.parameters(), lr=0.1))
    return Case(model.eval(), examples, dpt, gap)


def test_it_ignores_padding_and_the_rest_of_its_batch(case):
    batch = case.model.batch(case.examples[1:4])
    assert not (batch.prompts.mask.all() or batch.images.mask.all())
    batch.images.features[~batch.images.mask] = 99
    batch.prompts.ids[~batch.prompts.mask] = 7
    alone = torch.cat([scores(case.model, case.model.batch([example])) for example in case.examples[1:4]])
    assert_close(scores(case.model, batch), alone, atol=1e-4, rtol=0)


def test_a_batch_holds_each_image_once(case):
    batch = case.model.batch(case.examples)
    assert (len(batch.images.sizes), batch.prompts.image_index.tolist()) == (2, [0, 0, 0, 1, 1, 1])


def test_it_reloads_to_the_same_scores(case, tmp_path):
    save_model(case.model, tmp_path)
    again = load_model(tmp_path)
    assert torch.equal(scores(again, again.batch(case.examples)), scores(case.model, case.model.batch(case.examples)))


def test_the_prior_counts_until_the_gates_shut_it_out(case, monkeypatch):
    batch = case.model.batch(case.examples)

    def with_gates_at(logit):
        monkeypatch.setattr(Gate, "forward", lambda _, image, *__: torch.full([len(image)], logit))
        return case.model.infer(batch, case.model.refiner(batch)).mlm_logits

    unrefined = case.model.infer(batch, None).mlm_logits
    assert torch.equal(with_gates_at(0.0), unrefined) != case.gap
    assert_close(with_gates_at(1e4), unrefined, atol=1e-4, rtol=1e-4)


def test_bf16_gives_every_weight_a_finite_gradient(case):
    """Distributed training stalls on a weight that gets none."""
    model = deepcopy(case.model)
    batch = case.model.batch(case.examples[2:4])
    for form in FORMS.values() if case.gap else [None]:
        if case.gap:
            model.gap.combine = form
        with torch.autocast("cpu", torch.bfloat16):
            loss = sum(model(batch).values())
        assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, list(model.parameters())))


@pytest.mark.parametrize("kind", BACKBONES)
def test_with_the_methods_off_it_is_the_plain_model(kind, weights, gqa):
    """Their options may stay in the config. The backbone and the head are then all there is, read the bare way."""
    gap = {"prior": "none", "grounder": "anywhere", "form": "multiplicative"}
    model = tiny_model(weights[kind], kind, task="baseline", prompt="dynamic", gap=gap).eval()
    batch = model.batch(gqa_examples(gqa, "testdev", photos=kind == "vilt")[:6])
    texts = replace(batch.prompts, output_positions=batch.prompts.output_positions[:, :0])
    with torch.no_grad():
        images = model.backbone.encode_images(batch.images)
        logits = model.dpt.scorer.mlm_head(model.backbone(texts, images), texts, images)
    assert torch.equal(scores(model, batch), logits.softmax(1))
    others = [name for name, _ in model.named_parameters() if not name.startswith(("dpt.backbone", "dpt.scorer.mlm"))]
    assert (others, model.backbone.learned_tokens) == ([], None)
    assert not (texts.ids == model.backbone.processor.tokenizer.mask_id).any()


def test_one_long_answer_takes_no_room_from_questions_and_is_cut_only_in_its_own_pass(weights, gqa):
    section = {**backbone_section(weights["vilt"], "vilt"), "max_text_length": 32}
    examples = gqa_examples(gqa, "testdev", photos=True)[:3]
    prompts = []
    for long_answer in ("big red light cube", "big red light cube " * 10):
        model = build_model(["red", long_answer], {"backbone": section, "candidates": 2})
        batch = model.batch(examples)
        prompts.append(batch.prompts.ids.tolist())
        assert all(candidate.itm for answer in model.answer(batch) for candidate in answer.candidates)
    assert prompts[0] == prompts[1]

    tokens = AnswerTokens.of(model.pipeline.processor, model.answers)
    for label, width in {0: batch.prompts.ids.shape[1], 1: 32}.items():
        answer = AnswerTokens(tokens.ids[[label]], tokens.lengths[[label]])
        filled = fill_blanks(batch.prompts, torch.tensor([0]), answer, 32)
        last = filled.ids[filled.mask][-1]
        assert (filled.ids.shape[1], last) == (width, model.pipeline.processor.tokenizer.sep_id)
