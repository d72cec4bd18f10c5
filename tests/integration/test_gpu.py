"""What only a GPU can show. Without one, all of it is skipped."""

import os
import warnings

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt import Answerer
from mmf_dpt.modules.packing import Packing, has_variable_length_kernel
from tests.support.runs import Saved, command, two_processes
from tests.support.tiny import BACKBONES
from tests.support.trainers import batch_of, launch, learning_settings, scores

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")

GPU = "training.device=cuda"


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("kind", BACKBONES)
def test_a_backbone_learns_with_both_methods_and_scores_as_on_a_cpu(
    kind, precision, weights, gqa, grounder_run, tmp_path
):
    settings = learning_settings(kind, weights[kind], gqa, True, grounder_run)
    trained = launch(settings, tmp_path, GPU, f"training.precision={precision}")
    assert Saved(tmp_path).metrics["accuracy"] >= 85
    on_cpu = launch(settings, tmp_path / "cpu", "run_type=test", f"checkpoint.resume_file={tmp_path / 'dpt_final.pth'}")
    batch = batch_of(on_cpu, list(range(29)))
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_close(scores(trained, batch.to("cuda")).cpu(), scores(on_cpu, batch), atol=1e-3, rtol=0)


@pytest.mark.parametrize("rate", [0.0, 0.25])
def test_the_variable_length_kernel_and_its_gradient_are_those_of_padded_attention(rate):
    """With dropout, in the mean of many copies."""
    torch.manual_seed(0)
    mask, copies = torch.tensor([[1, 1, 0, 1, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 1]], dtype=torch.bool), 4000
    inputs, weight = torch.randn(3, 8, 2, 16).bfloat16().float().requires_grad_(), torch.randn(8, 2, 16)
    expected = Packing(mask).attend(*inputs, 0.0)
    many = inputs.cuda().repeat(1, copies, 1, 1).bfloat16()
    if not has_variable_length_kernel(many[0]):
        pytest.skip("This GPU is older than Ampere.")
    each = Packing(mask.cuda().repeat(copies, 1)).attend(*many, rate).float().unflatten(0, (copies, -1)).cpu()
    assert torch.equal(each[0], each[1]) == (rate == 0)
    assert_close(each.mean(0), expected, atol=0.1, rtol=0)
    gradients = (torch.autograd.grad((result * weight).sum(), inputs) for result in (each.mean(0), expected))
    assert_close(*gradients, atol=0.1, rtol=0)


def test_an_update_waits_for_the_device_only_for_the_size_of_each_pass(weights, gqa, tmp_path):
    settings = learning_settings("vinvl", weights["vinvl"], gqa, True, None)
    trainer = launch(settings, tmp_path, GPU, "training.precision=auto", "training.max_updates=3")
    trainer.model.train()
    with trainer.training_batches(range(1)) as batches, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            trainer.update(0, batches)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [os.path.basename(each.filename) for each in said if "called a synchronizing" in str(each.message)]
    assert waits == ["packing.py"] * 2


def test_compiled_layers_learn_what_plain_ones_do(run):
    common = [GPU, "optimizer.type=SGD", "training.max_updates=5"]
    assert_close(run(*common, "training.compile=true").weights, run(*common).weights, atol=1e-5, rtol=0)


def test_two_processes_over_nccl_reach_the_result_of_one(run, config, tmp_path):
    common = [GPU, "optimizer.type=SGD", "training.max_updates=8", "dataset_config.dpt_gqa.held_out=0.25"]
    result = two_processes("cuda", f"config={config}", *common, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "on 2 x cuda" in result.stderr and "NCCL version" in result.stdout + result.stderr
    one, two = run(*common), Saved(tmp_path / "save")
    assert_close(two.weights, one.weights, atol=1e-5, rtol=0)
    assert (two.predictions, two.metrics) == (one.predictions, one.metrics)


def test_what_a_gpu_saved_goes_on_and_answers_where_there_is_none(run, config, gqa, tmp_path):
    saved = run(GPU, "training.max_updates=3", "training.num_workers=2", "training.precision=auto")
    image, question = min(gqa.glob("features/*.npz")), "What color is the cube?"
    longer = [f"config={config}", f"env.save_dir={saved.folder}", "checkpoint.resume=true", "training.max_updates=5"]
    assert command("mmf_run", *longer, CUDA_VISIBLE_DEVICES="").returncode == 0
    assert saved.checkpoint["num_updates"] == 5
    on_gpu, on_cpu = (Answerer.load(saved.folder, device)(image, question).candidates for device in ("cuda", "cpu"))
    assert [each.score for each in on_gpu] == pytest.approx([each.score for each in on_cpu], abs=1e-3)
