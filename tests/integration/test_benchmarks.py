"""The benchmarks of the hub models run at a tiny size, and their peers give our answers. Nothing is timed here."""

import os
from argparse import Namespace

import pytest
import torch
from transformers import BertTokenizer, BlipImageProcessor, BlipProcessor

from benchmarks import blip_training, hub_models, meters
from mmf_dpt.modules.matmul import fastest_matmul_class
from tests.support import published


@pytest.fixture
def options(gqa, monkeypatch):
    monkeypatch.setenv("GQA_DIR", str(gqa))
    monkeypatch.setenv("MMF_DPT_CACHE", os.environ["MMF_DPT_CACHE"])  # The benchmark changes it.
    monkeypatch.setattr(hub_models, "PRECISION_NAMES", ["fp32"])
    monkeypatch.setattr(hub_models, "MOST_QUESTIONS", 3)
    monkeypatch.setattr(hub_models, "TIMED_PHOTOS", {3: 1})
    monkeypatch.setattr(blip_training, "QUESTIONS_ON_A_PHOTO", 3)
    monkeypatch.setattr(meters, "PRODUCTS", [(8, 8, 8)])
    overrides = ["model_config.dpt.backbone.tuned_layers=1", "training.batch_size=4"]
    return Namespace(photos=2, rounds=1, floor=0.9, run=None, only=None, overrides=overrides)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_our_matmuls_are_counted(dtype):
    make = fastest_matmul_class(dtype, torch.device("cpu"))
    matmul, inputs = make(dtype, torch.nn.Linear(8, 4)), torch.ones(3, 8, dtype=dtype)
    assert meters.matmul_operations(lambda: matmul(inputs)) == 2 * 3 * 8 * 4


def test_blip(options, tmp_path, monkeypatch):
    weights = published.write_blip(tmp_path / "blip")
    images = BlipImageProcessor(size={"height": 32, "width": 32})
    BlipProcessor(images, BertTokenizer.from_pretrained(weights)).save_pretrained(weights)
    monkeypatch.setenv("BLIP_WEIGHTS", str(weights))
    results = hub_models.measure_blip(options, tmp_path)
    assert results["answer"]["same_answers_percent"]["ours fp32"] == 100
    assert set(results["train"]["contenders"]) == {"usual fp32", "mlm fp32", "mlm_itm fp32"}
    verified = results["answer_dpt"]["verified_candidates"]
    assert verified["floor"] < verified["pruned"] <= verified["all candidates"] == 4


def test_a_chat_model(options, weights, tmp_path, monkeypatch):
    monkeypatch.setenv("VLM_WEIGHTS", str(weights["vlm"]))
    same = hub_models.measure_chat_model(options, tmp_path)["answer"]["same_answers_percent"]
    assert same["ours fp32"] == same["tuned fp32"] == 100
