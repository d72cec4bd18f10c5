"""What a user of MMF expects: `from_pretrained`, dashboards, subclasses of processors, and MMF's own trainer."""

import json
import re
import shutil
import sys

import pytest
import torch
import yaml
from mmf.common.registry import registry
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from mmf_dpt import Answerer, Example, UserError, load_model
from mmf_dpt.launch.stages import isolated_mmf_state
from mmf_dpt.mmf_compat.trainer import UPSTREAM_TRAINER
from tests.support import tiny
from tests.support.mmf_configs import model_sizes
from tests.support.runs import Saved, mmf_dpt

WITH_VAL = "dataset_config.dpt_gqa.splits={train: [train], val: [val]}"
UPSTREAM = [f"training.trainer={UPSTREAM_TRAINER}", WITH_VAL, "training.max_epochs=null", "training.max_updates=2"]


def from_pretrained(source):
    with isolated_mmf_state():
        return registry.get_model_class("dpt").from_pretrained(source)


@pytest.mark.parametrize("kind", ["run", "checkpoint", "final weights", "export", "zoo folder", "zoo key"])
def test_from_pretrained(trained, tmp_path, monkeypatch, kind):
    in_zoo = tmp_path / "models/dpt.mine"
    in_zoo.mkdir(parents=True)
    shutil.copy(trained.folder / "dpt_final.pth", in_zoo / "model.pth")
    shutil.copy(trained.folder / "config.yaml", in_zoo)
    monkeypatch.setenv("MMF_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(registry.mapping["state"], "config", None)
    if kind == "export":
        mmf_dpt("export", trained.folder, tmp_path / "export")
    sources = {"run": trained.folder, "checkpoint": trained.folder / "current.ckpt", "export": tmp_path / "export"}
    sources |= {"final weights": trained.folder / "dpt_final.pth", "zoo folder": in_zoo, "zoo key": "dpt.mine"}
    model = from_pretrained(str(sources[kind]))
    reference = load_model(trained.folder)
    regions = tiny.Regions(**{**vars(tiny.random_regions(3)), "detector": reference.pipeline.info.detector})
    batch = model.vqa.batch([Example(regions, "What color is the cube?")])
    assert not model.training
    assert_close(model({"inputs": batch, "row": torch.zeros(1)})["scores"], reference.outputs(batch)["scores"])


def test_from_pretrained_builds_an_mmf_backbone_with_no_data(run, bert, vit, tmp_path):
    config = {"includes": ["projects/dpt/gqa.yaml", "configs/adapters/visual_bert.yaml"]}
    config["model_config"] = {"visual_bert": model_sizes("visual_bert", bert, vit)}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
    data = yaml.safe_load((run().folder / "config.yaml").read_text())["dataset_config"]["dpt_gqa"]["data_dir"]
    options = [f"dataset_config.dpt_gqa.data_dir={data}", "training.max_updates=1", "training.num_workers=0"]
    saved = run(*options, config=tmp_path / "mine.yaml")
    state = from_pretrained(saved.folder).state_dict()
    assert all(torch.equal(state[key], value) for key, value in saved.weights.items())


def test_from_pretrained_names_what_is_missing(tmp_path):
    with pytest.raises(UserError, match="must hold one checkpoint, and has none"):
        from_pretrained(tmp_path)
    with pytest.raises(UserError, match="neither a file, a folder nor a model of MMF's zoo"):
        from_pretrained("dpt.absent")


def test_both_dashboards_get_the_learning_rate_and_the_scores(run, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    sent, log = [], wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda self, row: (sent.append((self.tags, row)), log(self, row)))
    options = ["enabled=true", "mode=offline", "tags=[a, b]", "log_checkpoint=true"]
    saved = run(WITH_VAL, "training.tensorboard=true", *(f"training.wandb.{option}" for option in options))
    in_wandb = {name: value for _, row in reversed(sent) for name, value in row.items()}
    [events] = saved.folder.rglob("events.out.*")
    board = EventAccumulator(str(events)).Reload()
    in_tensorboard = {name: board.Scalars(name)[0].value for name in board.Tags()["scalars"]}
    validation = json.loads((saved.folder / "curves.jsonl").read_text().splitlines()[-1])["dpt_accuracy"]
    expected = {"train/learning_rate": 3e-3, "test/accuracy": saved.metrics["accuracy"]}
    expected["val/dpt_gqa/dpt_accuracy"] = validation
    for shown in (in_wandb, in_tensorboard):
        assert {name: shown[name] for name in expected} == pytest.approx(expected)
    assert ({tags for tags, _ in sent}, wandb.run) == ({("a", "b")}, None)
    assert len(list(saved.folder.glob("wandb/offline-run-*/*.wandb"))) == 1


def test_a_missing_dashboard_is_named_before_the_run(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r"mmf-dpt\[wandb\]"):
        run("training.wandb.enabled=true")


def register(monkeypatch, parent, call):
    subclass = type("Mine", (registry.get_processor_class(parent),), {"__call__": call})
    monkeypatch.setitem(registry.mapping["processor_name_mapping"], "mine", subclass)


@pytest.mark.parametrize(("key", "parent"), [("prompt", "dpt_prompt"), ("declarer", "dpt_declarer")])
def test_a_subclass_of_a_processor_is_called_in_training_and_predicting(run, outputs, monkeypatch, key, parent):
    def call(self, item):
        changed = {**item, "text": "Is it big?"} if key == "prompt" else item
        result = registry.get_processor_class(parent).__call__(self, changed)
        return result if key == "prompt" else {**result, "declaration": "big [MASK]"}

    register(monkeypatch, parent, call)
    option = f"dataset_config.dpt_gqa.processors.{key}.type=mine"
    saved = run(option, "training.max_updates=1")
    trained = len(outputs)
    run(option, "checkpoint.resume=true", save=saved.folder, predict=True)
    assert 0 < trained < len(outputs)
    assert all((batch["inputs"].prompts.ids == tiny.VOCABULARY.index("big")).any(1).all() for batch, _ in outputs)
    with pytest.raises(UserError, match="has processors that only MMF builds"):
        Answerer.load(saved.folder)


def test_a_subclass_of_the_text_processor_stays_on_mmfs_dataset(run, outputs, monkeypatch, zoo):
    parent = registry.get_processor_class("dpt_text")
    register(monkeypatch, "dpt_text", lambda self, item: parent.__call__(self, {"text": "Is it big?"}))
    options = ["dataset=vqa2", f"env.data_dir={zoo}", "dataset_config.vqa2.processors.text_processor.type=mine"]
    saved = run(*options, "training.max_updates=1", "run_type=train_val")
    assert all((batch["input_ids"] == tiny.VOCABULARY.index("big")).any(1).all() for batch, _ in outputs)
    with pytest.raises(UserError, match="has processors that only MMF builds"):
        Answerer.load(saved.folder)


@pytest.mark.parametrize("options", [[], ["checkpoint.resume=true"], ["checkpoint.resume_file={}/dpt_final.pth"]])
def test_mmfs_trainer_loses_nothing_in_a_used_folder(run, options):
    saved = run(WITH_VAL, "training.max_updates=1")
    before = {name: (saved.folder / name).read_bytes() for name in ("dpt_final.pth", "metrics.json", "config.yaml")}
    run(*UPSTREAM, *(option.format(saved.folder) for option in options), save=saved.folder)
    assert {name: (saved.folder / "earlier/1" / name).read_bytes() for name in before} == before
    with pytest.raises(UserError, match="no run that scored"):
        mmf_dpt("compare", saved.folder)


def test_scoring_under_mmfs_trainer_leaves_a_runs_config(run):
    saved = run(WITH_VAL, "training.max_updates=1")
    before = (saved.folder / "config.yaml").read_bytes()
    run(*UPSTREAM, "run_type=val", "checkpoint.resume=true", save=saved.folder)
    assert (saved.folder / "config.yaml").read_bytes() == before


def test_training_on_without_scoring_leaves_no_stale_score(run):
    saved = run("training.max_updates=1")
    metrics = saved.metrics
    run("training.max_updates=2", "run_type=train", "checkpoint.resume=true", save=saved.folder)
    assert (Saved(saved.folder / "earlier/1").metrics, (saved.folder / "metrics.json").exists()) == (metrics, False)


def test_the_progress_line_has_the_current_epoch_and_loss(run, monkeypatch, capsys):
    monkeypatch.setattr("mmf_dpt.console.SECONDS_BETWEEN_LINES", 0)
    run("training.max_epochs=3", "training.log_interval=100")
    shown = re.findall(r"Training: .* epoch (\d), loss (\S+)", capsys.readouterr().err)
    each = run("training.max_epochs=3", "training.log_interval=1").folder / "curves.jsonl"
    losses = [f"{json.loads(line)['loss']:.3f}" for line in each.read_text().splitlines()]
    assert shown == list(zip(sorted("123" * 7), losses, strict=True))
