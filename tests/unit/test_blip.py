"""BLIP and the decoder's scorer, on random weights. tests/pretrained has the real ones."""

import json
import shutil
from dataclasses import replace
from itertools import product
from math import log

import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from transformers import BlipConfig, BlipForConditionalGeneration

from mmf_dpt import Answerer, Example, UserError, build_model, save_model
from mmf_dpt.answering.explanations import explain
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.dpt import likelihood
from mmf_dpt.model.saving import load_model
from tests.support import tiny
from tests.support.blip import Reference
from tests.support.models import ANSWERS, assert_exports_whole, gqa_examples, p2_log_odds, scores, step, tiny_model
from tests.support.runs import mmf_dpt

# Some share a beginning, and one is the beginning of others.
NESTED = ["red", "light", "light blue", "light green", "light blue ball", "fire truck", "fire", "yes", "no", "cubes"]
QUESTION = "What color is the cube?"


@pytest.fixture(scope="module")
def blip(weights):
    return weights["blip"]


@pytest.fixture(scope="module")
def examples(gqa):
    """Six questions of unlike length on two photos, which take turns."""
    found = gqa_examples(gqa, "testdev", photos=True)
    return [found[index] for index in (3, 0, 4, 1, 2, 5)]


def model_of(blip, answers=NESTED, backbone=None, **options):
    torch.manual_seed(0)
    section = {**tiny.backbone_section(blip, "blip"), **(backbone or {})}
    return build_model(answers, {"backbone": section, "candidates": len(answers), **options})


def logits(model, examples):
    return model.infer(model.batch(examples), None).mlm_logits


def train(model, examples, updates=2, lr=0.01):
    batch = model.batch(examples)
    optimizer = torch.optim.Adam(model.parameter_groups(lr), lr)
    for _ in range(updates):
        step(model, batch, optimizer)
    return model.eval()


@pytest.mark.parametrize("size", [None, 48])
def test_each_answers_likelihood_is_transformers(blip, examples, size):
    reference = Reference(blip, size)
    model = model_of(blip, backbone={"tower": "frozen", "image_size": size}, task="baseline")
    for example, ours in zip(examples[:3], logits(model, examples), strict=False):
        states = reference.see(Image.open(example.image))
        theirs = [reference.log_likelihood(states, example.question, answer) for answer in NESTED]
        assert_close(ours, torch.stack(theirs), atol=1e-4, rtol=0)


def test_the_cached_tower_differs_only_by_its_rounding(blip, examples):
    uncached = logits(model_of(blip, backbone={"tower": "frozen"}), examples)
    assert_close(logits(model_of(blip), examples), uncached, atol=5e-3, rtol=0)


@pytest.mark.parametrize("prompt", ["declaration", "mask", "dynamic"])
def test_untrained_the_prompt_and_the_verifier_change_nothing(blip, examples, prompt):
    plain = logits(model_of(blip, task="baseline"), examples)
    model = model_of(blip, prompt=prompt)
    output = model.infer(model.batch(examples), None)
    assert_close(output.mlm_logits, plain, atol=1e-5, rtol=0)
    assert torch.equal(output.answers, plain.argmax(1))
    assert not p2_log_odds(output).any()


def test_once_trained_the_declaration_counts(blip, examples):
    model = train(model_of(blip), examples)
    batch = model.batch(examples[:1])
    before = model.infer(batch, None)
    batch.prompts.ids[0, batch.prompts.output_positions[0, 0] - 1] = tiny.VOCABULARY.index("big")
    after = model.infer(batch, None)
    assert not torch.allclose(after.mlm_logits, before.mlm_logits, atol=1e-5)
    assert torch.equal(after.backbone.pooled, before.backbone.pooled)


def test_it_ignores_padding_and_the_rest_of_its_batch(blip, examples):
    model = train(model_of(blip, candidates=2), examples)
    batch = model.batch(examples)
    assert (len(batch.images.sizes), batch.prompts.mask.all()) == (2, False)
    batch.prompts.ids[~batch.prompts.mask] = 7
    alone = torch.cat([scores(model, model.batch([example])) for example in examples])
    assert_close(scores(model, batch), alone, atol=1e-4, rtol=0)


def test_an_images_keys_are_computed_once_for_all_questions_and_candidates(blip, examples):
    model = model_of(blip)
    shapes = []
    key = model.backbone.encoder.encoder.layer[0].crossattention.self.key
    key.register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape[:2]))
    model.answer(model.batch(examples))
    assert shapes == [(2, 17)]


def test_a_narrow_beam_is_exact_for_the_best_and_the_true_answers(blip, examples):
    exact = logits(model_of(blip), examples)
    model = model_of(blip, candidates=1)
    narrow = logits(model, examples)
    is_exact = (narrow - exact).abs() < 1e-4
    assert is_exact.gather(1, narrow.argmax(1, keepdim=True)).all()
    assert not is_exact.all()

    row, label = (~is_exact).nonzero()[0].tolist()
    batch = model.batch([Example(examples[row].image, examples[row].question, NESTED[label])])
    assert_close(model.train().outputs(batch)["mlm_logits"][0, label], exact[row, label], atol=1e-4, rtol=0)
    assert_close(model.eval().outputs(batch)["mlm_logits"][0], narrow[row], atol=1e-4, rtol=0)  # No truth leaks.


def test_in_training_all_truths_are_exact_and_the_others_share_their_beginning(blip, examples):
    exact = logits(model_of(blip), examples[:3])
    model = model_of(blip)
    votes = [["light blue ball", "fire"] * 3, "red", "unlisted"]
    batch = model.batch([replace(example, answer=said) for example, said in zip(examples, votes, strict=False)])
    taught = model.outputs(batch)["mlm_logits"]
    assert_close(taught[batch.targets > 0], exact[batch.targets > 0], atol=1e-4, rtol=0)
    light, light_blue, light_green = (NESTED.index(answer) for answer in ("light", "light blue", "light green"))
    assert_close(taught[0, [light, light_blue]], exact[0, [light, light_blue]], atol=1e-4, rtol=0)
    assert taught[1, light] == taught[1, light_green]
    assert (taught.exp().sum(1) > exact.exp().sum(1)).all()
    assert (taught.exp().sum(1) < 1).all()


def test_when_it_may_write_its_loss_is_the_decoders_own(blip, examples):
    asked = [
        Example(example.image, example.question, answer) for example, answer in zip(examples, NESTED, strict=False)
    ]
    model = model_of(blip, task="baseline", answer_from="both")
    expected = -logits(model_of(blip, task="baseline"), asked).diagonal().mean()
    assert_close(model(model.batch(asked))["dpt_mlm"], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("prompt", ["declaration", "declaration_only"])
def test_verifying_on_the_questions_keys_is_a_whole_pass(blip, examples, trained_grounder, monkeypatch, prompt):
    model = train(tiny_model(blip, "blip", trained_grounder, prompt=prompt, candidates=4), examples)
    batch = model.batch(examples)
    shared = p2_log_odds(model.infer(batch, model.refiner(batch)))
    monkeypatch.setattr(type(model.backbone), "forward_filled", Backbone.forward_filled)
    assert_close(shared, p2_log_odds(model.infer(batch, model.refiner(batch))), atol=1e-5, rtol=0)
    assert shared.std() > 1e-3


def test_the_last_layer_computes_only_the_tokens_that_are_read(blip, examples):
    """Unless it is the one whose attention is shown."""
    models = [model_of(blip, backbone={"attention_layer": layer}) for layer in (1, 2)]
    models[1].load_state_dict(train(models[0], examples).state_dict())
    outputs, rows = [], []
    for model in models:
        counts = []
        last = model.backbone.encoder.encoder.layer[-1].output
        last.register_forward_hook(lambda _, __, states, counts=counts: counts.append(len(states)))
        outputs.append(model.infer(model.batch(examples), None))
        rows.append(counts)
    assert_close(*((output.mlm_logits, p2_log_odds(output)) for output in outputs), atol=1e-5, rtol=0)
    assert rows[0][1] == len(examples) * len(NESTED) < rows[1][1]


def test_a_token_that_was_not_read_counts_as_one_in_the_vocabulary(blip, examples):
    words = ["red", "green", "blue", "cube", "ball", "cone"]
    narrow = logits(model_of(blip, words, backbone={"tower": "frozen"}, candidates=1), examples[:1])[0]
    reference = Reference(blip)
    first, _ = reference.token_logits(reference.see(Image.open(examples[0].image)), examples[0].question, "red")
    by_first_token = first[0].log_softmax(0)[[tiny.VOCABULARY.index(word) for word in words]]
    dropped = by_first_token.argsort()[:2]
    assert_close(narrow[dropped], by_first_token[dropped] - log(first.shape[1]), atol=1e-4, rtol=0)


def test_a_free_answer_is_generates(blip, examples):
    reference = Reference(blip)
    model = model_of(blip, backbone={"tower": "frozen"}, task="baseline", answer_from="free")
    for example, answer in zip(examples[:2], model.answer(model.batch(examples[:2])), strict=True):
        assert answer.answer == model.backbone.processor.tokenizer.decode(reference.generate(example))


def test_the_beam_finds_the_likeliest_of_all_texts(blip, examples, monkeypatch):
    monkeypatch.setattr("mmf_dpt.dpt.decoder_scorer.write_greedily", likelihood.write_answers)
    monkeypatch.setattr(likelihood, "LONGEST_WRITTEN_ANSWER", 2)
    model = model_of(blip, task="baseline", answer_from="free").eval()
    scorer = model.dpt.scorer
    end_id = model.backbone.answer_decoder.end_id
    tokens = [token for token in range(len(tiny.VOCABULARY) + 2) if token != end_id]
    texts = [*([token] for token in tokens), *(list(pair) for pair in product(tokens, repeat=2))]
    scorer.beam = len(tokens)
    written = model.answer(model.batch(examples[:2]), top_k=3)
    scorer.trie, scorer.beam, scorer.answer_from = likelihood.AnswerTrie.of(texts, end_id), len(texts), "list"
    batch = model.batch(examples[:2])
    best = scorer.propose(model.dpt.prepare(batch.prompts, batch.images)).logits.topk(3)
    for answer, values, indices in zip(written, best.values, best.indices, strict=True):
        expected = [model.backbone.processor.tokenizer.decode(texts[index]) for index in indices]
        assert [candidate.answer for candidate in answer.candidates] == expected
        log_p1 = torch.tensor([candidate.mlm for candidate in answer.candidates]).log()
        assert_close(log_p1 - log_p1[0], values - values[0], atol=1e-4, rtol=0)


def test_from_both_it_says_what_is_not_listed_and_nothing_twice(blip, examples, tmp_path):
    taught = [Example(example.image, example.question, "red") for example in examples]
    tuned = train(model_of(blip, ["red", "cube"], answer_from="both"), taught, updates=12).state_dict()
    for answers, expected in ((["Red", "cube"], "Red"), (["ball", "cube"], "red")):
        model = model_of(blip, answers, answer_from="both")
        model.load_state_dict(tuned)
        batch = model.batch(examples)
        for answer in model.answer(batch, top_k=7):
            texts = [candidate.answer.lower() for candidate in answer.candidates]
            assert (answer.answer, texts.count("red"), answer.candidates[0].itm is None) == (expected, 1, False)
        assert model.pipeline.names.decode(model.eval().outputs(batch, prune=True)["answer"]) == [expected] * 6
    save_model(model, tmp_path)
    assert Answerer.load(tmp_path)(examples[0].image, QUESTION).answer == "red"
    chosen = Answerer.load(tmp_path, choices=["cone", "ball"])(examples[0].image, QUESTION)
    assert {candidate.answer for candidate in chosen.candidates} == {"cone", "ball"}


@pytest.mark.parametrize("text", ["t-shirt", "10:30", "3.5", "don't walk", "red, white", "black and white", "1/2"])
def test_a_written_answer_is_spelled_as_people_do(tmp_path, text):
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] t shirt 10 30 3 5 1 2 don walk red white black and - : . , ' /"
    (tmp_path / "vocab.txt").write_text("\n".join(words.split()))
    tokenizer = Tokenizer.from_pretrained(str(tmp_path), 16)
    assert tokenizer.decode(tokenizer.encode([text])[0].ids) == text


WAYS = {
    "upper": ({}, ("encoder.encoder.layer.1.", "answer_decoder.bert.encoder.layer.1.")),
    "whole": ({"tuned_layers": None, "freeze_words": False}, ("encoder.", "answer_decoder.")),
    "lora": ({"lora_rank": 2}, ("encoder.encoder.layer.1.", "answer_decoder.bert.encoder.layer.1.")),
    "tower": ({"tower": "tuned", "tuned_layers": 0}, ("vit.",)),
    "heads": ({"decoder": False}, ("encoder.encoder.layer.1.",)),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_tuning_moves_its_weights_and_exports_whole(blip, examples, trained_grounder, tmp_path, way):
    options, prefixes = WAYS[way]
    source = shutil.copytree(blip, tmp_path / "blip")
    model = tiny_model(source, "blip", trained_grounder, backbone=options)
    tuned = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    in_backbone = [name.removeprefix("dpt.backbone.") for name in tuned if name.startswith("dpt.backbone.")]
    assert all(name.startswith(prefixes) and ("lora" in name) == (way == "lora") for name in in_backbone)
    assert all(any(name.startswith(prefix) for name in in_backbone) for prefix in prefixes)
    with torch.autocast("cpu", torch.bfloat16):  # Distributed training stalls on a weight that gets no gradient.
        loss = sum(model(model.batch(examples)).values())
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, list(tuned.values())))

    assert_exports_whole(train(model, examples), examples, source, tmp_path)


class DirtyMemory(TorchFunctionMode):
    """Fills every new tensor with `value`, and stops a loop that keeps asking for more."""

    def __init__(self, value):
        super().__init__()
        self.value = value
        self.filled = 0

    def __torch_function__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **(named or {}))
        if function in (torch.empty, torch.empty_like) and result.is_floating_point():
            self.filled += 1
            assert self.filled < 10_000, "An endless loop."
            result.detach().fill_(self.value)
        return result


@pytest.mark.parametrize("value", [1e9, float("nan")])
@pytest.mark.parametrize("way", ["upper", "lora", "tower"])
def test_an_export_loads_whatever_new_memory_holds(blip, examples, tmp_path, way, value):
    model = model_of(blip, backbone=WAYS[way][0]).eval()
    save_model(model, tmp_path)
    with DirtyMemory(value) as memory:
        loaded = load_model(tmp_path)
    assert memory.filled
    assert_close(logits(loaded, examples), logits(model, examples))


def test_the_prior_changes_the_answers_scores(blip, examples, trained_grounder):
    model = tiny_model(blip, "blip", trained_grounder)
    batch = model.batch(examples)
    assert not torch.allclose(model.infer(batch, model.refiner(batch)).mlm_logits, model.infer(batch, None).mlm_logits)
    assert model.attention_loss(batch) > 0
    with pytest.raises(UserError, match="attention_epochs=0"):
        tiny_model(blip, "blip", trained_grounder, backbone={"attention_layer": 1}).attention_loss(batch)


def test_pretrained_weights_answer_freely_or_from_choices(blip, examples):
    photo = examples[0].image
    free = Answerer.load(blip)(photo, QUESTION, top_k=3)
    p1 = [candidate.mlm for candidate in free.candidates]
    assert (len(p1), p1, free.answer) == (3, sorted(p1, reverse=True), free.candidates[0].answer)
    explanation = explain(Answerer.load(blip), photo, QUESTION, top_k=3)
    assert (explanation.answer, list(explanation.pictures)) == (free, ["Image", "Where it looked (Grad-CAM)"])

    chosen = json.loads(mmf_dpt("ask", blip, photo, QUESTION, "--choices", ",".join(NESTED), "--json"))
    assert chosen["answer"] == NESTED[logits(model_of(blip), [Example(photo, QUESTION)]).argmax()]


def test_a_trained_decoder_takes_choices_that_it_never_listed(blip, examples, tmp_path):
    model = train(model_of(blip, ANSWERS), examples)
    save_model(model, tmp_path)
    answer = Answerer.load(tmp_path, choices=["cone", "big light cone", "red"])(examples[0].image, QUESTION)
    assert {candidate.answer for candidate in answer.candidates} == {"cone", "big light cone", "red"}
    assert sum(candidate.mlm for candidate in answer.candidates) == pytest.approx(1)
    assert None not in [candidate.itm for candidate in answer.candidates]


def test_a_trained_head_takes_choices_from_its_list(bert, gqa, tmp_path):
    save_model(tiny_model(bert, candidates=8), tmp_path)
    image = gqa_examples(gqa, "val")[0].image
    everything = {candidate.answer: candidate for candidate in Answerer.load(tmp_path)(image, QUESTION, 8).candidates}
    chosen = Answerer.load(tmp_path, choices=["Red", " green"])(image, QUESTION, 8).candidates
    total = everything["red"].mlm + everything["green"].mlm
    expected = {answer: pytest.approx(everything[answer.lower()].mlm / total) for answer in ("Red", "green")}
    assert {candidate.answer: candidate.mlm for candidate in chosen} == expected
    with pytest.raises(UserError, match=r"only the 8 answers that it lists, and not .?cone"):
        Answerer.load(tmp_path, choices=["red", "cone"])


def test_other_weights_and_options_without_effect_are_rejected(blip, bert, tmp_path):
    with pytest.raises(UserError, match="type bert, and not a BLIP"):
        model_of(bert)
    with pytest.raises(UserError, match="cannot write an answer"):
        Answerer.load(bert)
    for name, value in {"mlm_head": "dpt_classifier", "calibration": 0.5, "rubi": True}.items():
        with pytest.raises(UserError, match=f"{name} needs an MLM head"):
            model_of(blip, **{name: value})
    with pytest.raises(UserError, match="answer_from: both needs a backbone with a decoder"):
        model_of(blip, backbone={"decoder": False}, answer_from="both")
    with pytest.raises(UserError, match="attention_layer"):
        model_of(blip, backbone={"attention_layer": 3})
    captioner = shutil.copytree(blip, tmp_path / "captioner")
    BlipForConditionalGeneration(BlipConfig.from_pretrained(blip)).save_pretrained(captioner)
    with pytest.raises(UserError, match=r"not a BLIP for question answering\. It lacks .?text_encoder"):
        model_of(captioner)
