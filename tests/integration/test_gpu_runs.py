"""Each family in each precision, in two processes and through a resume. Without a GPU only `make test-gpu` runs it."""

import json
import os
from math import isfinite

import pytest
import torch

from mmf_dpt import Answerer
from mmf_dpt.modules.precision import choose_device
from tests.support.runs import Saved, run_here, two_processes
from tests.support.trainers import learning_settings

DEVICE = choose_device(None).type

pytestmark = pytest.mark.skipif(DEVICE == "cpu" and "MMF_DPT_TEST_GPU" not in os.environ, reason="There is no GPU.")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("bf16", 0.3), ("fp16", 0.1)])
@pytest.mark.parametrize("kind", ["vinvl", "blip", "vlm"])
def test_two_processes_that_resume_learn_what_one_does(kind, precision, tolerance, weights, gqa, tmp_path):
    settings = learning_settings(kind, weights[kind], gqa, True, None)
    settings["model_config"]["dpt"]["itm_head"] = "dpt_itm_pretrained" if kind == "vlm" else "dpt_itm"
    settings["dataset_config"]["dpt_gqa"]["max_scored"] = 6
    settings["optimizer"] = {"type": "SGD", "params": {"lr": 0.01}}
    settings["training"] |= {"device": DEVICE, "precision": precision, "lr_scheduler": False, "validate": False}
    (tmp_path / "own.yaml").write_text(json.dumps(settings))

    def arguments(name, updates):
        return [f"config={tmp_path / 'own.yaml'}", f"env.save_dir={tmp_path / name}", f"training.max_updates={updates}"]

    run_here([*arguments("start", 0), "run_type=train"])
    run_here(arguments("one", 8))
    for more in (["run_type=train", *arguments("two", 4)], ["checkpoint.resume=true", *arguments("two", 8)]):
        result = two_processes(DEVICE, *more, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert f"4 updates on 2 x {DEVICE}, in {precision}" in result.stderr
    assert DEVICE == "cpu" or "NCCL version" in result.stdout + result.stderr

    start, one, two = (
        torch.cat([weight.float().cpu().flatten() for _, weight in sorted(Saved(tmp_path / name).weights.items())])
        for name in ("start", "one", "two")
    )
    assert (two - one).norm() < tolerance * (one - start).norm()
    image = min(gqa.glob("features/*.npz" if kind == "vinvl" else "images/*.jpg"))
    assert isfinite(Answerer.load(tmp_path / "two", DEVICE)(image, "What color is the cube?").confidence)
