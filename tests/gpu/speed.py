"""How fast each model answers at its real size, with random weights, against transformers' own class."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers as hub

from benchmarks import meters
from benchmarks.meters import Contender
from benchmarks.peers import Asked, BlipPeer, SmolVlmPeer
from benchmarks.plain import PlainDpt
from mmf_dpt import Answerer, Example, Regions, build_model, console
from mmf_dpt.modules.precision import PRECISIONS, Precision, choose_device, has_fast_bf16
from tests.support import chat_models, tiny

DEVICE = choose_device(None)
ON_GPU = DEVICE.type == "cuda"
# A CPU has no fast fp16.
NAMES = list(PRECISIONS) if ON_GPU else ["fp32", "bf16"][: 1 + has_fast_bf16(DEVICE)]
PHOTOS, ROUNDS = (8, 3) if ON_GPU else (1, 1)
QUESTIONS = [f"What color is the {colour} {thing}{ending}?" for ending in ("", " on the table", " on it", " there")
             for colour in tiny.COLOURS for thing in tiny.THINGS][: 30 if ON_GPU else 8]  # fmt: skip
INSTRUCTION = "{question}\nAnswer with a single word or phrase."


def write_blip(folder):
    """BLIP-base, which ends an answer as soon as it may."""
    folder.mkdir()
    tiny.write_vocabulary(folder)
    tokenizer = hub.BertTokenizer.from_pretrained(folder)
    text = {"num_attention_heads": 12, "sep_token_id": tokenizer.sep_token_id}
    model = hub.BlipForQuestionAnswering(hub.BlipConfig(text_config=text, vision_config={"initializer_range": 0.02}))
    model.text_decoder.cls.predictions.bias.data[tokenizer.sep_token_id] = 30
    model.text_decoder.cls.predictions.bias.data[len(tokenizer) :] = -30
    model.save_pretrained(folder)
    hub.BlipProcessor(hub.BlipImageProcessor(), tokenizer).save_pretrained(folder)
    return str(folder)


def write_chat_model(folder):
    """SmolVLM-256M, which does so too: one unit of every state is large, and only the end token reads it."""
    small = hub.AutoProcessor.from_pretrained(chat_models.write_chat_model(folder / "small", "smolvlm"))
    images = hub.Idefics3ImageProcessor(size={"longest_edge": 2048}, max_image_size={"longest_edge": 512})
    hub.Idefics3Processor(images, small.tokenizer, 64, small.chat_template).save_pretrained(folder)
    text = {"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    text |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49280, "pad_token_id": 0}
    vision = {"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}
    settings = {"scale_factor": 4, "image_token_id": chat_models.SPECIAL.index("<image>"), "pad_token_id": 0}
    config = hub.Idefics3Config(text_config=text, vision_config=vision, **settings)
    model = hub.AutoModelForImageTextToText.from_config(config)
    end = small.tokenizer.eos_token_id
    model.get_input_embeddings().weight.data[:, 0] = 30
    head = model.get_output_embeddings().weight.data
    head[:, 0] = -1
    head[len(chat_models.SPECIAL) : len(small.tokenizer), 0] = 0
    head[end, 0] = 1
    model.generation_config.update(eos_token_id=end, min_new_tokens=1)
    model.save_pretrained(folder)
    return str(folder)


def blip_peer(weights, dtype):
    peer = BlipPeer(weights, dtype, DEVICE)
    peer.model.text_decoder.generation_config.min_new_tokens = 1
    return peer


def hub_contenders(weights, make_peer, photos, name):
    """Each writes one token and the end."""
    peer = make_peer(weights, PRECISIONS[name])
    answerer = Answerer.load(weights, precision=name)
    asked = [(each.photo, question) for each in photos for question in each.questions]
    return {
        "usual": Contender(2, partial(peer.usual, replace(photos[0], questions=QUESTIONS[:2]))),
        "tuned": Contender(len(asked), lambda: [peer.tuned(each) for each in photos]),
        "ours": Contender(len(asked), partial(answerer, *map(list, zip(*asked, strict=True)))),
    }


def vinvl_contenders(weights, name):
    """With 8 candidates, against the same model on transformers' BERT: as published in fp32, and tuned."""
    answers = [*tiny.COLOURS, *tiny.THINGS, *(f"answer {number}" for number in range(1800))]
    backbone = {"type": "vinvl", "weights": weights, "notice_if_text_only": False}
    model = build_model(answers, {"backbone": backbone}, feature_size=2048).to(DEVICE).eval()
    features = np.random.default_rng(0).random((PHOTOS, 36, 2048), np.float32)
    images = [Regions("", each, tiny.random_regions(36).boxes, 300, 200, tags=["red cube"] * 36) for each in features]
    examples = [Example(image, question) for image in images for question in QUESTIONS]

    def contender(network, count, precision):
        batch = model.batch(examples[:count])

        @torch.no_grad()
        def work():
            with Precision(precision, DEVICE).autocast():
                network(batch.prompts, batch.images)

        return Contender(count, work)

    published, tuned = (PlainDpt(model.dpt, published=each).to(DEVICE).eval() for each in (True, False))
    return {
        "usual": contender(published, 32 if ON_GPU else 1, "fp32"),
        "tuned": contender(tuned, len(examples), name),
        "ours": contender(model.dpt, len(examples), name),
    }


def write_bert(folder):
    hub.BertModel(hub.BertConfig()).save_pretrained(folder)
    tiny.write_vocabulary(folder)
    return str(folder)


def main(folder):
    hub.logging.set_verbosity_error()
    hub.logging.disable_progress_bar()
    torch.manual_seed(0)
    photos = [Asked(folder / f"{number}.jpg", QUESTIONS, ()) for number in range(PHOTOS)]
    for number, asked in enumerate(photos):
        tiny.random_photo(640, 480, seed=number).save(asked.photo)

    def chat_peer(weights, dtype):
        return SmolVlmPeer(weights, INSTRUCTION, dtype, DEVICE)

    models = {
        "VinVL": partial(vinvl_contenders, write_bert(folder / "bert")),
        "BLIP": partial(hub_contenders, write_blip(folder / "blip"), blip_peer, photos),
        "SmolVLM": partial(hub_contenders, write_chat_model(folder / "chat"), chat_peer, photos),
    }
    print(f"{meters.device_name(DEVICE)}{'' if ON_GPU else ', and no GPU'}, torch {torch.__version__}")
    print(f"{len(QUESTIONS)} questions on each of {PHOTOS} photos. Questions a second, and ours against the others:")
    for model, contenders_in in models.items():
        for name in NAMES:
            contenders = contenders_in(name)
            with console.silenced():
                rates = {key: own[1:] for key, own in meters.race(contenders, 1 + ROUNDS).items()}  # One warms up.
            ratios = (f"{meters.speedup(rates['ours'], rates[base]):.2f} x {base}" for base in ("usual", "tuned"))
            print(f"{model}, {name}: {median(rates['ours']):.1f}", *ratios, sep="; ")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
