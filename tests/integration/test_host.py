"""Finding MMF, and one test for each compatibility fix."""

import os
import shutil
import sys
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch
from mmf.common.registry import registry
from mmf.utils import distributed, logger
from omegaconf import OmegaConf
from torch.testing import assert_close

from mmf_dpt.console import notice_once
from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat import libraries, locate
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.plugins.trainer.config import complete_trainer_config
from tests.support.runs import command, main_only, release_only, run_here

HOST = Path(os.environ["MMF_DPT_HOST"])


def test_a_bare_import_touches_nothing():
    code = "import sys, mmf_dpt, mmf_dpt.cli; print([m for m in ('mmf', 'torch', 'transformers') if m in sys.modules])"
    assert command("python", "-c", code).stdout == "[]\n"


def test_a_named_host_must_be_whole(monkeypatch, tmp_path):
    monkeypatch.setenv("MMF_DPT_HOST", str(tmp_path))
    with pytest.raises(UserError, match="is not a whole MMF"):
        locate.find_host()


@pytest.fixture
def no_host(monkeypatch, tmp_path):
    """Nothing named, installed or cached; and pip sees only the folder that this returns."""
    monkeypatch.delenv("MMF_DPT_HOST")
    monkeypatch.delitem(sys.modules, "mmf")
    monkeypatch.setenv("MMF_DPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr(locate, "find_spec", lambda _: None)
    return tmp_path


def write_wheel(folder):
    """A stand-in for the release, under its file name."""
    path = folder / "mmf-1.0.0rc10-cp38-cp38-manylinux1_x86_64.whl"
    with ZipFile(path, "w") as wheel:
        wheel.writestr("mmf/configs/defaults.yaml", "")
        wheel.writestr("mmf-1.0.0rc10.dist-info/METADATA", "Metadata-Version: 2.1\nName: mmf\nVersion: 1.0.0rc10\n")
        wheel.writestr("mmf-1.0.0rc10.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return path


def test_the_wheel_is_fetched_once_and_says_so(no_host, monkeypatch, capsys):
    wheel = write_wheel(no_host)
    monkeypatch.setattr(locate, "WHEEL_SHA256", sha256(wheel.read_bytes()).hexdigest())
    host = locate.find_host()
    assert (host / "mmf/configs/defaults.yaml").is_file()
    wheel.unlink()
    assert locate.find_host() == host
    assert capsys.readouterr().err.count("Fetching mmf==1.0.0rc10") == 1


def test_a_wheel_with_another_hash_is_refused(no_host):
    write_wheel(no_host)
    with pytest.raises(UserError, match="DO NOT MATCH THE HASHES"):
        locate.find_host()


def test_without_a_network_it_points_to_setup(no_host):
    with pytest.raises(UserError, match="mmf-dpt setup"):
        locate.find_host()


def test_an_installed_mmf_is_used_only_if_it_is_whole(no_host, monkeypatch):
    site = shutil.copytree(HOST, no_host / "site")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(locate, "find_spec", find_spec)
    assert locate.find_host() == site
    (site / "mmf/configs/defaults.yaml").unlink()  # As after `pip install --no-deps mmf`.
    with pytest.raises(UserError, match="pip could not fetch"):
        locate.find_host()


def test_the_old_bert_computes_what_todays_does_and_gives_every_layer(bert):
    from transformers import BertModel
    from transformers.modeling_bert import BertLayerNorm
    from transformers.modeling_bert import BertModel as OldModel

    ids, mask = torch.tensor([[2, 11, 12, 0]]), torch.tensor([[1, 1, 1, 0]])
    new, old = BertModel.from_pretrained(bert)(ids, mask, output_hidden_states=True), OldModel.from_pretrained(bert)
    bias = (mask[:, None, None] - 1) * 1e4
    assert_close(old.encoder(old.embeddings(ids), bias, output_hidden_states=True)[1], new.hidden_states)
    assert (BertLayerNorm, type(BertModel(old.config).encoder).__module__[:12]) == (torch.nn.LayerNorm, "transformers")


def test_adam_w_keeps_its_old_defaults():
    optimizer = registry.get_optimizer_class("adam_w")([torch.zeros(1, requires_grad=True)])
    assert (optimizer.defaults["eps"], optimizer.defaults["weight_decay"]) == (1e-6, 0)


def test_an_absent_package_is_named_on_use_and_hidden_from_others(monkeypatch):
    monkeypatch.setattr(libraries, "OPTIONAL_PACKAGES", {"absent": ["absent", "absent.part"]})
    with libraries.placeholders_for_absent_packages():
        from absent import part
    with pytest.raises(UserError, match="needs the package absent"):
        part.function()
    assert find_spec("absent") is None


def test_omegaconf_reads_mmfs_defaults(monkeypatch):
    monkeypatch.setenv("MMF_LOG_DIR", "logs here")
    monkeypatch.delenv("MMF_SAVE_DIR", raising=False)
    monkeypatch.setitem(registry.mapping["state"], "config", None)
    env = Configuration().get_config().env
    assert (env.log_dir, env.save_dir) == ("logs here", "./save")
    assert "save_dir: ./save\n" in env.pretty(resolve=True)
    with pytest.raises(AttributeError):
        _ = OmegaConf.create({}).mistyped


@release_only
def test_the_captured_stdout_is_no_terminal():
    assert logger.StreamToLogger(None).isatty() is False


def test_processes_are_counted_without_nccl(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(distributed.dist, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed.dist, "get_world_size", lambda: 3)
    assert distributed.get_world_size() == 3


@pytest.fixture
def stock_job(tmp_path, monkeypatch):
    """MMF's own VQA v2, with no files. Its downloader is replaced by one that stops the run."""

    def download(resources, *_):
        raise InterruptedError("asked to download")

    monkeypatch.setattr("mmf.utils.download.download_resources", download)
    (config := tmp_path / "own.yaml").write_text("optimizer: {type: Adam}")
    return [f"config={config}", "model=pythia", "dataset=vqa2", f"env.save_dir={tmp_path}", f"env.data_dir={tmp_path}"]


def test_the_zoo_is_not_downloaded_unasked(stock_job, capsys):
    with pytest.raises(UserError, match=r"imdb_train2014\.npy: No such file"):
        run_here(stock_job)
    assert "Pass env.download_datasets=true" in capsys.readouterr().err


def test_the_zoo_is_downloaded_when_asked(stock_job):
    with pytest.raises(InterruptedError):
        run_here([*stock_job, "env.download_datasets=true"])


def test_builders_with_their_own_download_are_stopped(tmp_path):
    with pytest.raises(UserError, match=r"CLEVR.* is not in .*env\.download_datasets=true"):
        run_here(["model=cnn_lstm", "dataset=clevr", f"env.save_dir={tmp_path}", f"env.data_dir={tmp_path}"])


@pytest.mark.parametrize(("is_usable", "options"), [(False, []), (True, ["training.device=cpu"])])
def test_gpus_that_are_not_used_start_no_processes(monkeypatch, capsys, is_usable, options):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_usable)
    notice_once.cache_clear()
    config = Configuration.of(["config=projects/dpt/demo.yaml", *options]).get_config()
    assert (config.training.device, config.distributed.world_size) == ("cpu", 1)
    assert ("cannot use this machine's GPUs" in capsys.readouterr().err) != is_usable


@pytest.mark.parametrize(("optimizer", "is_fused"), [("AdamW", True), ("Adagrad", False)])
def test_a_gpu_gets_only_the_fused_optimizers_that_it_has(monkeypatch, optimizer, is_fused):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    config = Configuration.of(["config=projects/dpt/demo.yaml", f"optimizer.type={optimizer}"]).get_config()
    monkeypatch.undo()
    complete_trainer_config(config)
    assert ("fused" in config.optimizer.params) == is_fused


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU.")
def test_cuda_still_fails_outside_mmf():
    with pytest.raises((AssertionError, RuntimeError)):
        torch.zeros(1).cuda()


@main_only
def test_a_users_callback_hears_every_event(run):
    from mmf.trainers.callbacks.base import Callback

    heard = []
    events = ["on_train_start", "on_update_start", "on_batch_start", "on_batch_end", "on_update_end", "on_train_end"]
    events += ["on_test_start", "on_test_end", "teardown"]
    methods = {event: lambda _, event=event, **__: heard.append(event) for event in events}
    registry.register_callback("listener")(type("Listener", (Callback,), methods))
    run("training.max_updates=1", "training.callbacks=[{type: listener, params: {}}]")
    assert heard == events
