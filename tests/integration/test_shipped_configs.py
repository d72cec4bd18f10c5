"""Every config under projects/, and every variant that it sweeps, is built and stepped at a tiny size."""

from math import isfinite
from pathlib import Path

import pytest
from mmf.common.registry import registry

from mmf_dpt.launch.job import configure
from mmf_dpt.launch.sweep import plan_sweep
from mmf_dpt.shipped import SHIPPED_ROOT
from tests.support.own_data import write_own_data
from tests.support.runs import Saved, run_here

CONFIGS = [str(path.relative_to(SHIPPED_ROOT)) for path in sorted(SHIPPED_ROOT.glob("projects/*/*.yaml"))]
REPORTS = {"dpt": ("questions", "accuracy"), "dpt_t5": ("questions", "bleu"), "dpt_grounder": ("queries", "recall@1")}


@pytest.fixture
def shrink(own_gqa, vqa, weights, bert, grounder_config, tmp_path, monkeypatch):
    """A config's arguments, with tiny data and weights."""
    (own_gqa / "train_all_questions").mkdir()
    for split, name in {"train": "train_all_questions/train_all_questions_0", "val": "val_all_questions"}.items():
        (own_gqa / f"{name}.json").write_bytes((own_gqa / f"questions/{split}_balanced_questions.json").read_bytes())
    monkeypatch.setenv("GQA_DIR", str(own_gqa))
    (write_own_data(tmp_path / "data", own_gqa) / "features").symlink_to(own_gqa / "features")
    monkeypatch.setenv("DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("VQA_DIR", str(vqa))
    monkeypatch.setenv("GROUNDER_DIR", str(grounder_config))
    monkeypatch.setitem(registry.mapping["state"], "config", None)
    monkeypatch.chdir(tmp_path)

    def arguments(path):
        if path.endswith("then_balanced.yaml"):
            run_here(arguments(path.replace("_then_balanced", "")))
        config = configure([f"config={path}"]).get_config()
        common = [f"config={path}", "training.max_updates=1", "training.batch_size=2", "training.update_frequency=1"]
        common += ["training.num_workers=0", f"dataset_config.{config.datasets}.max_scored=3"]
        if config.model == "dpt_t5":
            return [*common, f"model_config.dpt_t5.weights={weights['t5']}"]
        if config.model == "dpt_grounder":
            return [*common, f"model_config.dpt_grounder.weights={bert}"]
        backbone = config.model_config.dpt.backbone
        tiny = {"weights": weights[backbone.type] if backbone.get("notice_if_text_only", True) else bert}
        tiny |= {
            key: value for key, value in {"layers": 2, "shorter_side": 16, "hidden_size": 8}.items() if key in backbone
        }
        return [*common, *(f"model_config.dpt.backbone.{key}={value}" for key, value in tiny.items())]

    return arguments


@pytest.mark.parametrize("path", CONFIGS)
def test_it_is_headed_by_its_command_and_runs(shrink, path):
    command = (SHIPPED_ROOT / path).read_text().splitlines()[0]
    assert command.endswith((f"mmf_run config={path}", f"mmf-dpt sweep config={path}"))
    arguments = shrink(path)
    runs = [arguments]
    if "sweep" in command:
        runs = [run.arguments for run in plan_sweep([*arguments, "sweep.seeds=[1]", "sweep.shots=[4]"])[1]]
    for own in runs:
        run_here(own)
        config = configure(own).get_config()
        saved = Saved(Path(config.env.save_dir))
        unit, figure = REPORTS[config.model]
        assert (saved.metrics[unit], len(saved.predictions)) == (3, 3)
        assert isfinite(saved.metrics[figure])
        if "train" in config.run_type:
            steps = {state["step"].item() for state in saved.checkpoint["optimizer"]["state"].values()}
            assert steps == {1}
