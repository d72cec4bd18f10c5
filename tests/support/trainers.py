"""A finished run's trainer, to look inside its model."""

import json

import pytest
import torch

from mmf_dpt.plugins.trainer.trainer import DptTrainer
from tests.support.runs import run_here
from tests.support.tiny import backbone_section


def learning_settings(kind, weights, gqa, dpt, grounder):
    """With which any backbone learns the tiny GQA."""
    model = {"task": "mlm_itm" if dpt else "baseline", "candidates": 2, "head_dropout": 0.0}
    model["gap"] = {"prior": "grounder" if grounder else "none", "grounder": str(grounder), "attention_epochs": 0}
    return {
        "model": "dpt",
        "datasets": "dpt_gqa",
        "model_config": {"dpt": {**model, "backbone": backbone_section(weights, kind)}},
        "dataset_config": {"dpt_gqa": {"data_dir": str(gqa)}},
        "optimizer": {"params": {"lr": 0.005}},
        "scheduler": {"params": {"warmup": 0.1}},
        "training": {"batch_size": 16, "max_epochs": 16, "num_workers": 0, "precision": "fp32", "device": "cpu"},
    }


def launch(settings, folder, *overrides):
    """The trainer of a finished run."""
    trainers, load = [], DptTrainer.load
    folder.mkdir(exist_ok=True)
    (folder / "own.yaml").write_text(json.dumps(settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DptTrainer, "load", lambda trainer: (trainers.append(trainer), load(trainer)))
        run_here([f"config={folder / 'own.yaml'}", f"env.save_dir={folder}", *overrides])
    trainers[-1].model.eval()
    return trainers[-1]


def batch_of(trainer, rows):
    return trainer.datasets["test"].__getitems__(rows)["inputs"]


@torch.no_grad()
def scores(trainer, batch):
    return trainer.model.forward({"inputs": batch})["scores"]
