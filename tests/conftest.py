"""What all tiers share: tiny models and datasets, and an environment of their own."""

import gc
import os
import shutil
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from mmf_dpt.dpt.model import TEXTS_IN_A_PASS
from tests.support import chat_models, models, oscar, published, tiny, uniter
from tests.support.fake_cuda import fake_cuda
from tests.support.own_data import write_extractors
from tests.support.speedups import speed_up_tiny_runs

speed_up_tiny_runs()
gc.freeze()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
for name in (
    "GQA_DIR",
    "VQA_DIR",
    "DATA_DIR",
    "VINVL_DIR",
    "UNITER_WEIGHTS",
    "VILT_WEIGHTS",
    "BLIP_WEIGHTS",
    "VLM_WEIGHTS",
    "DECLARER_DIR",
    "GLOVE_FILE",
    "GROUNDER_DIR",
):
    os.environ.pop(name, None)

# Tiny models gain nothing from threads, which stall each other on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# Tiny models fit one pass, which halves their training. The tests of several passes set this back.
TEXTS_IN_A_PASS["cpu"] = 256


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["MMF_DPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MMF_CACHE_DIR"] = str(tmp_path_factory.mktemp("mmf_cache"))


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
        "blip": published.write_blip(folder / "blip"),
        "vlm": chat_models.write_chat_model(folder / "vlm", "smolvlm"),
        **dict.fromkeys(tiny.RECURRENT, bert),
        "t5": published.write_t5(folder / "t5"),
    }


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """The folder of a family's tiny chat model."""
    return cache(lambda family: str(chat_models.write_chat_model(tmp_path_factory.mktemp(family), family)))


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


@pytest.fixture
def gpu():
    """A context in which the device "cuda" works: the real one if there is one, or else a fake."""
    return nullcontext if torch.cuda.is_available() else fake_cuda


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("The real data is not in ../shared.")
    return folder


@pytest.fixture(scope="session")
def trained_grounder(bert, gqa, private_caches):
    return models.train_grounder(bert, models.gqa_examples(gqa, "train"))
