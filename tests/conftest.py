import os
import shutil
import sys
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
import torch
from hypothesis import settings

from mmf_dpt.host.launch import lasting_objects
from mmf_dpt.host.locate import find_host
from tests.support import oscar, published, tiny, uniter
from tests.support.own_data import write_extractors
from tests.support.runs import Saved, run_here
from tests.support.zoo import write_zoo

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

# MMF is fetched into the user's cache, once. All else that the tests cache goes into a folder of their own.
os.environ["MMF_DPT_HOST"] = str(find_host())
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
for name in (
    "GQA_DIR",
    "VQA_DIR",
    "DATA_DIR",
    "VINVL_DIR",
    "UNITER_WEIGHTS",
    "VILT_WEIGHTS",
    "DECLARER_DIR",
    "GLOVE_FILE",
    "GROUNDER_DIR",
):
    os.environ.pop(name, None)

# Tiny models gain nothing from threads, which stall each other on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

with lasting_objects():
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


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["MMF_DPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MMF_CACHE_DIR"] = str(tmp_path_factory.mktemp("mmf_cache"))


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
def bert(tmp_path_factory):
    return tiny.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def weights(bert, tmp_path_factory):
    """Random weights for each type of backbone, each transformer with both pre-trained heads, and for T5."""
    folder = tmp_path_factory.mktemp("weights")
    return {
        "vinvl": oscar.Reference(has_norm=True, match_classes=3).save(folder / "vinvl"),
        "uniter": uniter.Reference().save(folder / "uniter"),
        "vilt": published.write_vilt(folder / "vilt"),
        "lxmert": published.write_lxmert(folder / "lxmert"),
        **dict.fromkeys(tiny.RECURRENT, bert),
        "t5": published.write_t5(folder / "t5"),
    }


@pytest.fixture(scope="session")
def extractors(tmp_path_factory):
    return write_extractors(tmp_path_factory.mktemp("extractors"))


@pytest.fixture(scope="session")
def vqa(gqa, tmp_path_factory):
    return tiny.write_vqa(tmp_path_factory.mktemp("vqa"), gqa)


@pytest.fixture(scope="session")
def gqa(tmp_path_factory):
    return tiny.write_gqa(tmp_path_factory.mktemp("gqa"))


@pytest.fixture
def own_gqa(gqa, tmp_path):
    """A copy that a test may change."""
    return Path(shutil.copytree(gqa, tmp_path / "gqa"))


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
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("The real data is not in ../shared.")
    return folder


@pytest.fixture
def outputs(monkeypatch):
    """Each forward pass's batch and output."""
    from mmf.common.registry import registry

    from mmf_dpt.plugins.model import DptModel

    seen, forward = [], DptModel.forward

    def recording(model, batch):
        seen.append((batch, output := forward(model, batch)))
        assert not torch.is_anomaly_enabled() or registry.get("config").training.trainer != "dpt"
        return output

    monkeypatch.setattr(DptModel, "forward", recording)
    return seen


@pytest.fixture(scope="session")
def zoo(gqa, tmp_path_factory):
    """A folder for `env.data_dir`."""
    return write_zoo(tmp_path_factory.mktemp("zoo"), gqa)


@pytest.fixture(scope="session")
def grounder_run(grounder_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grounder")
    run_here([f"config={grounder_config}", f"env.save_dir={folder}"])
    return folder
