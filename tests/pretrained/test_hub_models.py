"""On real weights from the hub: `make test-pretrained`."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoTokenizer, BertModel

from mmf_dpt import Answerer
from mmf_dpt.backbones.processor import RegionProcessor
from mmf_dpt.backbones.prompts import batch_prompts
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.dpt.answers import AnswerTokens, fill_blanks
from mmf_dpt.files.pins import Pin
from tests.support.tiny import load_backbone, random_regions

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION, DECLARATION = "What color are the gloves?", "the gloves are [MASK]."


def test_our_encoder_on_a_pinned_revision_is_transformers_bert():
    pinned = Pin.of(MINILM, with_checksum=False).resolve(MINILM)
    backbone = load_backbone(pinned)
    texts = batch_prompts(backbone.processor.encode_prompts([QUESTION], [DECLARATION], "declaration", 1))
    output = backbone(texts, backbone.encode_images(backbone.processor.batch_images([random_regions(0)])))
    states = BertModel.from_pretrained(MINILM)(texts.ids).last_hidden_state
    assert len(pinned.removeprefix(f"{MINILM}@")) == 40
    assert_close(output.states[0], states[0, texts.output_positions[0]], atol=1e-4, rtol=0)


def test_robertas_prompt_with_an_answer_is_what_its_tokenizer_makes_of_that_text():
    name = "FacebookAI/roberta-base"
    processor = RegionProcessor(Tokenizer.from_pretrained(name, 64))
    prompts = batch_prompts(processor.encode_prompts([QUESTION], [DECLARATION], "declaration", 2))
    filled = fill_blanks(prompts, torch.tensor([0]), AnswerTokens.of(processor, ["dark red"]))
    expected = AutoTokenizer.from_pretrained(name)(f"{QUESTION} Answer: the gloves are dark red.")
    assert filled.ids[0].tolist() == expected["input_ids"]


@pytest.mark.parametrize("name", ["Salesforce/blip-vqa-base", "HuggingFaceTB/SmolVLM-256M-Instruct"])
def test_it_answers_on_a_gpu(gpu, photo, name):
    with gpu():
        answerer = Answerer.load(name, "cuda")
        assert (answerer(photo, "What color is the circle?").answer.lower(), answerer.model.device.type) == (
            "red",
            "cuda",
        )


def test_the_pytorch_example_learns_and_needs_no_mmf(tmp_path, monkeypatch):
    monkeypatch.setenv("MMF_DPT_HOST", str(tmp_path / "none"))
    script = Path(__file__).parents[2] / "examples/pytorch_loop.py"
    printed = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert float(printed.rpartition(": ")[2].strip("%\n")) > 80
