"""This tier loads MMF, and runs the real launcher."""

import os
import shutil
import sys
from itertools import count
from urllib.parse import urlsplit

import pytest
import requests
import torch
import yaml
from transformers import ViTConfig, ViTModel

from mmf_dpt.dpt.heads import HEADS
from mmf_dpt.imports import gc_frozen_imports
from mmf_dpt.mmf_compat.locate import find_host
from tests.support.own_data import with_distinct_photos, write_head_encoders, write_own_data
from tests.support.runs import Saved, run_here
from tests.support.tiny import SIZES
from tests.support.zoo import write_zoo

# MMF is fetched into the user's cache, once. All else that the tests cache goes into a folder of their own.
os.environ["MMF_DPT_HOST"] = str(find_host())

with gc_frozen_imports():
    import mmf_dpt.plugins  # noqa: F401

CONFIG = """
includes: [projects/dpt/gqa.yaml]
model_config:
  dpt:
    candidates: 3
    head_dropout: 0.0
    backbone: {{weights: {weights}, layers: null, dropout: 0.0, attention_dropout: 0.0}}
dataset_config:
  dpt_gqa: {{data_dir: {data}}}
optimizer:
  params: {{lr: 3.0e-3}}
training: {{batch_size: 16, update_frequency: 1, max_epochs: 1, num_workers: 0, precision: fp32, device: cpu}}
"""
GROUNDER = """
includes: [projects/gap/gqa_grounder.yaml]
model_config:
  dpt_grounder: {{weights: {weights}, layers: 1, feature_dropout: 0.0}}
dataset_config:
  dpt_gqa: {{data_dir: {data}}}
optimizer:
  params: {{lr: 0.02}}
training: {{batch_size: 16, max_epochs: 2, num_workers: 0, precision: fp32, device: cpu}}
"""


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    """MMF's downloader reaches nothing but a test's own server."""
    send = requests.Session.send

    def guarded(session, request, **options):
        if urlsplit(request.url).hostname != "127.0.0.1":
            raise ConnectionAbortedError("The tests block MMF's downloader.")
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", guarded)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="session")
def config(bert, gqa, tmp_path_factory):
    """A user's file that includes the shipped gqa.yaml."""
    path = tmp_path_factory.mktemp("config") / "tiny.yaml"
    path.write_text(CONFIG.format(weights=bert, data=gqa))
    return path


@pytest.fixture(scope="session")
def grounder_config(bert, gqa, tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "grounder.yaml"
    path.write_text(GROUNDER.format(weights=bert, data=gqa))
    return path


@pytest.fixture
def data(gqa, tmp_path):
    """Own data in which no two photos are the same."""
    return with_distinct_photos(write_own_data(tmp_path / "data", gqa))


@pytest.fixture
def run(config, tmp_path):
    numbers = count()

    def start(*overrides, save=None, predict=False, config=config):
        save = save or tmp_path / f"run{next(numbers)}"
        run_here([f"config={config}", f"env.save_dir={save}", *overrides], predict)
        return Saved(save)

    return start


@pytest.fixture(scope="session")
def trained(config, tmp_path_factory):
    save = tmp_path_factory.mktemp("trained")
    run_here([f"config={config}", f"env.save_dir={save}", "training.max_epochs=15"])
    return Saved(save)


@pytest.fixture
def outputs(monkeypatch):
    """Each forward pass's batch and output."""
    from mmf.common.registry import registry

    from mmf_dpt.plugins.models.dpt import DptModel

    seen, forward = [], DptModel.forward

    def recording(model, batch):
        seen.append((batch, output := forward(model, batch)))
        assert not torch.is_anomaly_enabled() or registry.get("config").training.trainer != "dpt"
        return output

    monkeypatch.setattr(DptModel, "forward", recording)
    return seen


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    ViTModel(ViTConfig(**SIZES, image_size=32, patch_size=16, initializer_range=0.2)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def zoo(gqa, tmp_path_factory):
    """A folder for `env.data_dir`."""
    return write_zoo(tmp_path_factory.mktemp("zoo"), gqa)


@pytest.fixture(scope="session")
def grounder_run(grounder_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grounder")
    run_here([f"config={grounder_config}", f"env.save_dir={folder}"])
    return folder


@pytest.fixture(scope="session", autouse=True)
def head_encoders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        encoders = write_head_encoders(tmp_path_factory.mktemp("encoders"))
        for name, folder in encoders.items():
            patch.setenv(name, str(folder))
        yield encoders


@pytest.fixture
def tune(weights, tmp_path):
    """Runs custom_blip.yaml with a tiny BLIP on tmp_path/data, into the folder `name`."""

    def start(name, *options, data=tmp_path / "data"):
        common = [f"dataset_config.dpt_custom.data_dir={data}", "training.precision=fp32", "training.max_updates=2"]
        if not any("init_from" in option for option in options):
            common += [f"model_config.dpt.backbone.{each}" for each in (f"weights={weights['blip']}", "image_size=32")]
        run_here(["config=projects/dpt/custom_blip.yaml", f"env.save_dir={tmp_path / name}", *common, *options])
        return Saved(tmp_path / name)

    return start


@pytest.fixture
def stored_parts(monkeypatch):
    """Forgets the code of release 2's stored export, once the test has loaded it."""
    monkeypatch.setattr(HEADS, "_classes", dict(HEADS._classes))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("stored_parts", None)


@pytest.fixture
def vlm_config(weights, data, tmp_path):
    backbone = {"weights": str(shutil.copytree(weights["vlm"], tmp_path / "chat")), "lora_rank": 2}
    config = {"includes": ["projects/dpt/custom_vlm.yaml"], "optimizer": {"params": {"lr": 0.01}}}
    config["model_config"] = {"dpt": {"task": "mlm_itm", "answer_from": "list", "candidates": 2, "backbone": backbone}}
    config["dataset_config"] = {"dpt_custom": {"data_dir": str(data), "max_scored": 6, "calibration_share": 0.0}}
    config["training"] = {"batch_size": 4, "max_updates": 4, "seed": 1, "precision": "fp32", "lr_scheduler": False}
    (tmp_path / "vlm.yaml").write_text(yaml.safe_dump(config))
    return tmp_path / "vlm.yaml"
