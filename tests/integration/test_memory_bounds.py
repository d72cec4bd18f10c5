"""Runs keep to their budgets, go on when memory runs out, say what they will take, and wait for a slow process."""

import re
import resource

import pytest
import torch
import transformers as hub
from torch.testing import assert_close

from mmf_dpt import UserError
from mmf_dpt.backbones.chat.processor import ChatProcessor
from mmf_dpt.launch.job import configure
from mmf_dpt.launch.memory import chat_run_bytes
from mmf_dpt.plugins.models.dpt import DptModel
from tests.support.forks import Fork, results_together
from tests.support.own_data import write_photos, write_table
from tests.support.runs import Saved, forked, torchrun_like

PLAIN = ["model_config.dpt.combiner=sum", "model_config.dpt.fitted_head=null", "model_config.dpt.backbone.tower=frozen"]
SGD = [
    *PLAIN,
    "optimizer.type=SGD",
    "training.batch_size=8",
    "training.max_updates=2",
    "model_config.dpt.head_dropout=0",
]
SLOW_RANK = """
import sys, time, torch
from datetime import timedelta
from mmf_dpt.training.meetings import in_step
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", world_size=2, rank=rank)
torch.distributed.barrier()
torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=3))
for _ in in_step(range(45 * rank), torch.device("cpu"), timeout_seconds=3):
    time.sleep(0.1)
torch.distributed.barrier()
"""


def photos_in(batch):
    return len(batch["inputs"].images.sizes)


def test_a_budget_cuts_training_and_scoring_into_passes_that_change_nothing(run, vlm_config, outputs):
    whole = run(*SGD, config=vlm_config)
    assert max(photos_in(batch) for batch, _ in outputs) > 1
    outputs.clear()
    cut = run(*SGD, "training.batch_photos=1", "evaluation.batch_tokens=1", config=vlm_config)
    assert {photos_in(batch) for batch, _ in outputs} == {1}
    assert_close(cut.weights, whole.weights, atol=1e-5, rtol=0)
    assert cut.predictions == whole.predictions


def test_two_processes_may_take_unlike_numbers_of_passes(run, vlm_config, tmp_path):
    options = [*SGD, "training.max_updates=3", "training.batch_size=7", "distributed.timeout_seconds=120"]
    result = torchrun_like(2, f"config={vlm_config}", *options, "training.batch_tokens=1", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert_close(Saved(tmp_path / "save").weights, run(*options, config=vlm_config).weights, atol=1e-5, rtol=0)


@pytest.mark.parametrize("fitted", [False, True])
def test_scoring_goes_on_in_halves_and_training_names_the_setting(run, vlm_config, monkeypatch, fitted):
    options = ["training.max_updates=0", "evaluation.batch_size=6", *([] if fitted else PLAIN)]
    expected = run(*options, config=vlm_config)
    inputs = DptModel.inputs

    def within_memory(model, batch):
        if len(batch["row"]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return inputs(model, batch)

    monkeypatch.setattr(DptModel, "inputs", within_memory)
    halved = run(*options, config=vlm_config)
    assert (halved.predictions, halved.metrics["accuracy"]) == (expected.predictions, expected.metrics["accuracy"])
    with pytest.raises(UserError, match=r"not enough memory to train\. Lower training\.batch_tokens"):
        run(*PLAIN, config=vlm_config)


def test_a_gpus_batch_and_workers_need_few_file_descriptors(run, vlm_config, tmp_path):
    write_photos(tmp_path / "many/images", range(260))
    rows = [
        [f"p{n}.png", "What color is it?", "red" if n % 2 else "green", "test" if n > 3 else "train"]
        for n in range(260)
    ]
    write_table(tmp_path / "many/questions.csv", rows, ("image", "question", "answer", "split"))
    options = [*PLAIN, "training.max_updates=0", "training.num_workers=4", "evaluation.batch_size=256"]
    options += ["evaluation.batch_photos=256", "evaluation.batch_tokens=1000000", "model_config.dpt.task=baseline"]
    options += [f"dataset_config.dpt_custom.{each}" for each in (f"data_dir={tmp_path / 'many'}", "max_scored=null")]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        assert run(*options, config=vlm_config).metrics["questions"] == 256
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_process_waits_for_one_that_takes_longer_than_the_timeout(tmp_path):
    (script := tmp_path / "slow.py").write_text(SLOW_RANK)
    with Fork("python", script, 0, tmp_path / "meet") as first, Fork("python", script, 1, tmp_path / "meet") as second:
        result = results_together([first, second])
    assert result.returncode == 0, result.stderr


def test_the_timeout_reaches_torch(config, monkeypatch):
    from mmf_dpt.mmf_compat import patches

    given = []
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *arguments: given.extend(arguments))
    monkeypatch.setattr("mmf.utils.distributed.suppress_output", lambda _: None)
    patches._init_process_group(configure([f"config={config}", "distributed.timeout_seconds=7200"]).get_config())
    assert given[2].total_seconds() == 7200


def test_a_device_that_is_not_supported_is_an_error(run):
    with pytest.raises(UserError, match=r"training\.device cannot be 'mps'"):
        run("training.device=mps")


def test_prepare_states_the_memory(vlm_config, tmp_path):
    result = forked("mmf-dpt", "prepare", f"config={vlm_config}", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(r"tensors take up to about [\d.]+ .B:\n  frozen weights: ", result.stderr)
    assert re.search(r"takes about [\d.]+ [MG]B of memory with its workers", result.stderr)


@pytest.mark.parametrize("preset", ["custom_vlm_24gb", "gqa_vlm"])
def test_the_presets_for_24_gb_fit_by_the_estimate(chat, data, gqa, tmp_path, monkeypatch, preset):
    """With the sizes of Qwen3-VL-4B, and a photo of 32 x 32 pixels to a token."""
    text = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_attention_heads": 32}
    text |= {"num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": True}
    vision = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560}
    vision |= {"deepstack_visual_indexes": [5, 11, 17]}
    hub.AutoProcessor.from_pretrained(chat("qwen3")).save_pretrained(tmp_path / "qwen")
    hub.Qwen3VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=True).save_pretrained(
        tmp_path / "qwen"
    )
    monkeypatch.setattr(ChatProcessor, "photo_tokens", 1030)
    for name, value in {"VLM_WEIGHTS": tmp_path / "qwen", "DATA_DIR": data, "GQA_DIR": gqa}.items():
        monkeypatch.setenv(name, str(value))
    config = configure([f"config=projects/dpt/{preset}.yaml", "training.precision=bf16"]).get_config()
    config.training.device = "cuda"
    sizes = chat_run_bytes(config)
    assert sizes["frozen weights"] == pytest.approx(8.88e9, rel=0.01)
    assert 12e9 < sum(sizes.values()) < 20e9  # CUDA's own share and its allocator's slack need the rest.
