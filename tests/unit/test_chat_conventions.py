"""A chat model is asked as its own template and processor say, and in bounded memory."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from transformers import AutoProcessor
from transformers.models.qwen3_5 import modeling_qwen3_5

from mmf_dpt import Answerer, Example, UserError, save_model
from mmf_dpt.modules.precision import has_fast_bf16
from tests.support.chat_examples import EXAMPLES, INSTRUCTION, PHOTOS, model_of
from tests.support.chat_models import ON_THE_PLAIN_PATH, Reference


def with_template(source, folder, change):
    template = shutil.copytree(source, folder) / "chat_template.jinja"
    template.write_text(change(template.read_text()))
    return str(folder)


def prefix_length(model, photo):
    return model.batch([Example(photo, "What is it?")]).images.inputs[0]["input_ids"].shape[1]


@pytest.mark.parametrize(
    ("family", "ending"),
    [("gemma4", "Assistant\n<think></think>"), ("qwen3_5", "Assistant\n<think></think>"), ("onevision", "Assistant\n")],
)
def test_the_prompt_is_the_generation_prompt_with_thinking_off(chat, family, ending):
    model = model_of(chat(family), task="baseline")
    batch = model.batch(EXAMPLES[:1])
    ids = [*batch.images.inputs[0]["input_ids"][0].tolist(), *batch.prompts.ids[0].tolist()]
    reference = Reference(chat(family))
    assert ids == reference.inputs(PHOTOS[0], EXAMPLES[0].question + INSTRUCTION)["input_ids"][0].tolist()
    assert reference.processor.decode(ids).endswith(ending)


def test_a_reply_ends_as_the_templates_turn_does_though_the_model_names_no_such_token(chat):
    backbone = model_of(chat("qwen3_5")).backbone
    tokenizer = backbone.processor.pretrained.tokenizer
    assert tokenizer.convert_ids_to_tokens(backbone.answer_decoder.end_ids) == ["<end>", "<pad>"]


def test_a_free_answer_ends_at_any_of_the_models_end_tokens(chat, tmp_path):
    reference = Reference(chat("qwen2"))
    asked = (PHOTOS[0], EXAMPLES[0].question + INSTRUCTION)
    inputs = reference.inputs(*asked)
    third = reference.model.generate(**inputs, do_sample=False, max_new_tokens=3)[0, -1].item()
    settings = shutil.copytree(chat("qwen2"), tmp_path / "chat") / "generation_config.json"
    settings.write_text(json.dumps({"eos_token_id": [third, reference.end]}))
    answer = Answerer.load(tmp_path / "chat", precision="fp32")(PHOTOS[0], EXAMPLES[0].question).answer
    assert answer == reference.generate(*asked, third) != reference.generate(*asked)


def test_a_floor_leaves_unlikely_answers_unwritten_and_changes_no_best_one(chat):
    answerer = Answerer.load(chat("smolvlm"), precision="fp32")
    answers = []
    for floor in (0.0, 1.0):
        answerer.model.backbone.answer_decoder.answer_floor = floor
        answers.append(answerer(PHOTOS[0], EXAMPLES[0].question))
    assert answers[0].answer == answers[1].answer
    assert len(answers[0].candidates) > len(answers[1].candidates) == 1


@pytest.mark.parametrize("family", ON_THE_PLAIN_PATH)
def test_the_plain_path_encodes_a_photo_once(chat, family):
    model = model_of(chat(family), candidates=2)
    model.backbone.try_out()
    first_part = next(model.backbone.model.get_encoder(modality="image").children())
    passes = []
    first_part.register_forward_hook(lambda *_: passes.append(1))
    model.answer(model.batch(EXAMPLES))
    assert len(passes) == len(PHOTOS)


def test_a_photos_keys_and_values_exist_once(chat):
    model = model_of(chat("qwen3"))
    output = model.infer(model.batch(EXAMPLES), None)
    decoder = model.backbone.answer_decoder
    grown = decoder.extend(decoder.start(output.backbone), torch.arange(4), torch.full([4], 30))
    for first, last in zip(output.images.trees, grown.trees, strict=True):
        assert last.prefix_memory is first.prefix_memory and last.prefix is None
        assert last.memory[0].keys.shape[2] == len(last.states)


def test_a_batch_has_as_many_tensors_for_many_photos_as_for_one(chat):
    model = model_of(chat("qwen2"))
    one, many = (
        model.batch([replace(EXAMPLES[0], image=PHOTOS[n % 2].copy()) for n in range(size)]) for size in (1, 9)
    )
    assert one.images.joined.keys() == many.images.joined.keys()
    assert not any(torch.is_tensor(value) for layout in many.images.layouts for value in layout.values())
    assert torch.equal(many.images.inputs[8]["pixel_values"], one.images.inputs[0]["pixel_values"])


def test_a_phones_photo_is_scaled_down_in_ask_too(chat, tmp_path):
    folder = shutil.copytree(chat("qwen2"), tmp_path / "chat")
    processor = AutoProcessor.from_pretrained(folder)
    processor.image_processor.size = {"shortest_edge": 256, "longest_edge": 12_845_056}
    processor.save_pretrained(folder)
    model = Answerer.load(folder).model
    pixels_of_a_token = 16 * 16
    length = prefix_length(model, Image.new("RGB", (4000, 3000)))
    assert length == pytest.approx(2**20 / pixels_of_a_token, rel=0.03)
    assert length == pytest.approx(model.backbone.processor.photo_tokens, rel=0.03)


@pytest.mark.parametrize("family", ["internvl", "gemma3", "smolvlm"])
def test_tiles_are_on_only_when_asked_for(chat, family):
    photo = Image.new("RGB", (1000, 300))
    whole, tiled = (model_of(chat(family), {"tiles": tiles}) for tiles in (False, True))
    assert whole.batch([Example(photo, "What?")]).images.joined["pixel_values"].numel() == 3 * 32 * 32
    assert prefix_length(tiled, photo) > prefix_length(whole, photo)


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_frozen_weights_are_held_once_in_the_runs_precision_whatever_the_machine(
    chat, tmp_path, monkeypatch, precision, dtype
):
    if precision == "bf16" and not has_fast_bf16(torch.device("cpu")):
        pytest.skip("This CPU has no bf16.")
    stored = Reference(chat("llava")).model.to(torch.float16)
    stored.save_pretrained(shutil.copytree(chat("llava"), tmp_path / "chat"))
    save_model(model_of(str(tmp_path / "chat"), {"tower": "cached"}, task="baseline"), tmp_path / "export")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for source in ("chat", "export"):
        model = Answerer.load(tmp_path / source, "cpu", precision=precision).model
        assert {weight.dtype for weight in model.backbone.parameters() if not weight.requires_grad} == {dtype}
    assert model.pipeline.processor.tower.network_on(torch.device("cpu")) is model.backbone.model


def test_the_trial_waits_for_the_device_and_a_model_that_cannot_run_there_is_refused(chat, gpu, monkeypatch):
    forward = modeling_qwen3_5.Qwen3_5MLP.forward

    def only_on_a_gpu(module, states):
        if not states.is_cuda:
            raise RuntimeError("Expected x.is_cuda() to be true")
        return forward(module, states)

    monkeypatch.setattr(modeling_qwen3_5.Qwen3_5MLP, "forward", only_on_a_gpu)
    with pytest.raises(UserError, match=r"cannot be run on the device cpu.*is_cuda"):
        Answerer.load(chat("qwen3_5"), "cpu")
    with gpu():
        assert Answerer.load(chat("qwen3_5"), "cuda", ["red", "green"], precision="fp32")(PHOTOS[0], "Which?").answer


def test_a_template_that_cannot_serve_is_named(chat, tmp_path):
    source = chat("qwen3_5")
    always_thinks = with_template(source, tmp_path / "a", lambda text: text.replace("enable_thinking", "other"))
    with pytest.raises(UserError, match="always thinks"):
        model_of(always_thinks)
    with pytest.raises(UserError, match="cannot frame a question on a photo: No images"):
        model_of(with_template(source, tmp_path / "b", lambda _: "{{ raise_exception('No images') }}"))
    (shutil.copytree(source, tmp_path / "c") / "chat_template.jinja").unlink()
    with pytest.raises(UserError, match=r"no chat template.*PaliGemma, have no such model"):
        model_of(str(tmp_path / "c"))


def test_a_missing_package_that_the_extra_lacks_too_is_not_blamed_on_it(chat, monkeypatch):
    source = chat("smolvlm")

    def lacks_a_package(**_):
        raise ImportError("TimmWrapperImageProcessor requires the timm library. You can install it with pip.")

    monkeypatch.setattr(AutoProcessor, "from_pretrained", lacks_a_package)
    with pytest.raises(UserError, match=r"needs a package that is not installed\. .* requires the timm library\.$"):
        model_of(source)


@pytest.mark.parametrize(
    ("device", "cause"), [("mps", "runs on cpu and on cuda"), ("cuda:99", "cannot use the device")]
)
def test_a_device_that_cannot_be_used_is_an_error(chat, device, cause):
    with pytest.raises(UserError, match=cause):
        Answerer.load(chat("smolvlm"), device)
