"""The backbone `vlm`, on random weights of several families. tests/pretrained has real ones."""

import json
import shutil

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoProcessor

from mmf_dpt import Answerer, Example, UserError
from mmf_dpt.backbones.chat.trees import TOKENS_IN_A_BLOCK, SharingReader
from mmf_dpt.backbones.chat.trials import TriedModel
from mmf_dpt.dpt.model import TEXTS_IN_A_PASS
from tests.support.chat_examples import ANSWERS, EXAMPLES, INSTRUCTION, PHOTOS, model_of
from tests.support.chat_models import FAMILIES, ON_THE_PLAIN_PATH, Reference
from tests.support.models import assert_exports_whole, p2_log_odds, step
from tests.support.runs import mmf_dpt


def trained(model):
    optimizer = torch.optim.Adam(model.parameter_groups(0.01), 0.01)
    for _ in range(2):
        step(model, model.batch(EXAMPLES), optimizer)
    return model.eval()


@pytest.mark.parametrize(
    ("family", "tower"),
    [*((family, "frozen") for family in FAMILIES), *((family, "cached") for family in ("smolvlm", "qwen2", "hybrid"))],
)
def test_each_answers_likelihood_is_that_of_a_plain_pass(chat, family, tower):
    model = model_of(chat(family), {"tower": tower}, task="baseline")
    assert isinstance(model.backbone.reader, SharingReader) == (family not in ON_THE_PLAIN_PATH)
    ours = model.infer(model.batch(EXAMPLES), None).mlm_logits
    assert not torch.allclose(ours[0], ours[1], atol=1e-3), "The photo must count."
    reference = Reference(chat(family))
    for example, logits in zip(EXAMPLES[:2], ours, strict=False):
        replies = [f"{answer.capitalize()}." for answer in ANSWERS]
        theirs = [reference.token_scores(example.image, example.question + INSTRUCTION, r).sum() for r in replies]
        assert_close(logits, torch.stack(theirs), atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["smolvlm", "qwen2"])
def test_attending_in_blocks_changes_no_score(chat, family, monkeypatch):
    model = model_of(chat(family))
    outputs = []
    for size in (3, 10_000):
        monkeypatch.setitem(TOKENS_IN_A_BLOCK, "cpu", size)
        outputs.append(model.infer(model.batch(EXAMPLES), None))
    assert_close(*((output.mlm_logits, p2_log_odds(output)) for output in outputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_free_answers_are_generates(chat, family):
    answerer = Answerer.load(chat(family), precision="fp32")
    answerer.model.backbone.answer_decoder.answer_floor = 0.9 if family in ON_THE_PLAIN_PATH else 0.0  # For speed.
    answers = answerer([each.image for each in EXAMPLES[:3]], [each.question for each in EXAMPLES[:3]])
    reference = Reference(chat(family))
    expected = [reference.generate(each.image, each.question + INSTRUCTION) for each in EXAMPLES[:3]]
    assert [answer.answer for answer in answers] == expected


def test_p2_is_yes_against_no_after_the_filled_in_declaration(chat):
    model = model_of(chat("qwen2"))
    output = model.infer(model.batch(EXAMPLES[:1]), None)
    reference = Reference(chat("qwen2"))
    for label, ours in zip(output.candidates.labels[0], p2_log_odds(output)[0], strict=True):
        text = (
            f"What color is the cube?\nProposed answer: the cube is {ANSWERS[label]}.\nIs that right? Answer yes or no."
        )
        yes, no = (reference.token_scores(PHOTOS[0], text, reply)[0] for reply in ("Yes.", "No."))
        assert_close(ours, yes - no, atol=1e-3, rtol=0)


def test_no_token_is_computed_twice(chat):
    model = model_of(chat("smolvlm"))
    model.backbone.try_out()
    passes = []
    first_layer = model.backbone.model.get_decoder().layers[0]
    first_layer.register_forward_hook(lambda _, inputs, __: passes.append(inputs[0].shape[1]))
    batch = model.batch(EXAMPLES)
    output = model.infer(batch, None)
    questions = [(image, ids[:length]) for image, ids in output.backbone.texts for length in range(1, len(ids) + 1)]
    assert passes[:3] == [*(tree.length for tree in output.images.trees), len(set(questions))]
    assert len(set(questions)) < len(questions)
    assert passes[-1] < len(ANSWERS) * int(batch.prompts.mask.sum() - len(questions)) * 0.8


@pytest.mark.parametrize("way", [{"share_prefixes": False}, {"gradient_checkpointing": True}, {"tower": "cached"}])
def test_every_path_gives_one_gradient(chat, way, monkeypatch):
    monkeypatch.setitem(TEXTS_IN_A_PASS, "cpu", 6)
    state = trained(model_of(chat("qwen2"))).state_dict()
    gradients = []
    for backbone in ({}, way):
        model = model_of(chat("qwen2"), backbone, candidates=2)
        model.load_state_dict(state)
        sum(model(model.batch(EXAMPLES)).values()).backward()
        gradients.append({name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad})
    assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert all(gradient.any() for gradient in gradients[0].values() if gradient.ndim == 2)


@pytest.mark.parametrize("backbone", [{"tower": "cached", "tuned_layers": 1}, {"dtype": "bfloat16"}])
def test_only_lora_trains_and_an_export_is_whole(chat, tmp_path, backbone):
    source = shutil.copytree(chat("llava"), tmp_path / "source")
    model = trained(model_of(str(source), backbone, answer_from="both", candidates=2))
    tuned = {name: weight for name, weight in model.backbone.named_parameters() if weight.requires_grad}
    assert all("lora" in name and "vision" not in name and tuned[name].dtype == torch.float32 for name in tuned)
    assert any(".0." in name for name in tuned) == ("tuned_layers" not in backbone)
    assert_exports_whole(model, EXAMPLES, source, tmp_path)


def test_logits_that_the_model_changes_after_its_head_are_its_own(chat):
    backbone = model_of(chat("llava")).backbone
    states = torch.randn(3, backbone.hidden_size)
    expected = backbone.answer_decoder.token_logits(states).tanh()
    backbone.model.register_forward_hook(lambda _, __, output: type(output)(logits=output.logits.tanh()))
    assert_close(TriedModel(backbone.model, may_share=False).token_logits(states), expected)


def test_a_users_text_stays_text(chat):
    model = model_of(chat("smolvlm"), {"share_prefixes": False}, candidates=2)
    batch = model.batch([Example(PHOTOS[0], "<image> Is {declaration} an <end>?")])
    ids = batch.prompts.ids[0].tolist()
    tokenizer = model.backbone.processor.pretrained.tokenizer
    assert [ids.count(token) for token in tokenizer.convert_tokens_to_ids(["<image>", "<end>"])] == [0, 2]
    assert model.answer(batch)[0].answer in ANSWERS


def test_it_answers_by_name_with_choices_and_draws_no_attention(chat, tmp_path):
    PHOTOS[0].save(tmp_path / "photo.png")
    arguments = ["--choices", ",".join(ANSWERS), "--json", "--plot", tmp_path / "why.png"]
    chosen = json.loads(mmf_dpt("ask", chat("llava"), tmp_path / "photo.png", EXAMPLES[0].question, *arguments))
    model = model_of(chat("llava"), task="baseline")
    assert chosen["answer"] == model.answer(model.batch(EXAMPLES[:1]))[0].answer


def test_what_cannot_work_is_named(chat, bert, monkeypatch):
    smolvlm = chat("smolvlm")
    with pytest.raises(UserError, match="of the type bert"):
        model_of(str(bert))
    with pytest.raises(UserError, match="GAP refines attention"):
        model_of(smolvlm, gap={"prior": "uniform"})
    with pytest.raises(UserError, match=r"image_options\.sise.*size"):
        model_of(smolvlm, {"image_options": {"sise": 3}})
    with pytest.raises(UserError, match=r"deepstack.*tower=frozen"):
        model_of(chat("qwen3"), {"tower": "cached"}).batch(EXAMPLES)

    def lacks_a_package(**_):
        raise ImportError("Qwen2VLVideoProcessor requires the Torchvision library. Check out the instructions.")

    monkeypatch.setattr(AutoProcessor, "from_pretrained", lacks_a_package)
    with pytest.raises(UserError, match=r'pip install "\.\[vlm\]".*Torchvision'):
        model_of(smolvlm)


def test_tiles_and_image_options_reach_the_processor(chat):
    def prefix_length(**backbone):
        model = model_of(chat("smolvlm"), backbone)
        return model.batch(EXAMPLES[:1]).images.inputs[0]["input_ids"].shape[1]

    assert (
        prefix_length()
        < prefix_length(tiles=True)
        < prefix_length(tiles=True, image_options={"size": {"longest_edge": 128}})
    )
