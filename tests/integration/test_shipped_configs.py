"""Every config under projects/ is run at a tiny size, and the model of every variant that it sweeps is stepped."""

import json
from math import isfinite
from pathlib import Path

import pytest
from mmf.common.registry import registry
from omegaconf import OmegaConf

from mmf_dpt import build_model
from mmf_dpt.launch.sweep import plan_sweep
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.shipped import SHIPPED_ROOT
from tests.support.mmf_configs import model_sizes
from tests.support.models import ANSWERS, gqa_examples
from tests.support.own_data import write_own_data
from tests.support.runs import Saved, mmf_dpt, run_here
from tests.support.tiny import FEATURE_SIZE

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
        config = Configuration.of([f"config={path}"]).get_config()
        common = [f"config={path}", "training.max_updates=1", "training.batch_size=2", "training.update_frequency=1"]
        common += ["training.num_workers=0", f"dataset_config.{config.datasets}.max_scored=3"]
        if config.model == "dpt_t5":
            return [*common, f"model_config.dpt_t5.weights={weights['t5']}"]
        if config.model == "dpt_grounder":
            if config.model_config.dpt_grounder.tower:
                common.append(f"model_config.dpt_grounder.tower={{type: blip, weights: {weights['blip']}}}")
            return [*common, f"model_config.dpt_grounder.weights={bert}"]
        backbone = config.model_config.dpt.backbone
        if backbone.type == "mmf":
            sizes = json.dumps(model_sizes(backbone.model, bert, None))
            return [*common, f"model_config.{backbone.model}={sizes}"]
        tiny = {"weights": weights[backbone.type] if backbone.get("notice_if_text_only", True) else bert}
        sizes = {"layers": 2, "tuned_layers": 1, "image_size": 32, "shorter_side": 16, "hidden_size": 8}
        tiny |= {key: value for key, value in sizes.items() if key in backbone}
        return [*common, *(f"model_config.dpt.backbone.{key}={value}" for key, value in tiny.items())]

    return arguments


@pytest.fixture(scope="module")
def stepped():
    """The options of the models that have been stepped. Many sweeps share their variants."""
    return []


def step_model(arguments, gqa, grounder, stepped):
    options = OmegaConf.to_container(Configuration.of(arguments).get_config().model_config.dpt, resolve=True)
    if options in stepped or options["backbone"]["type"] == "mmf":
        return
    stepped.append(options)
    model = build_model(ANSWERS, options, feature_size=FEATURE_SIZE, grounder=grounder)
    batch = model.batch(gqa_examples(gqa, "val", photos=model.backbone.processor.reads_photos)[:2])
    loss = sum(model(batch).values())
    loss.backward()
    assert (loss.isfinite(), len(model.answer(batch))) == (True, 2)


@pytest.mark.parametrize("path", CONFIGS)
def test_it_is_headed_by_its_command_and_runs(shrink, path, gqa, trained_grounder, stepped):
    command = (SHIPPED_ROOT / path).read_text().splitlines()[0]
    assert command.endswith((f"mmf_run config={path}", f"mmf-dpt sweep config={path}"))
    arguments = shrink(path)
    if "sweep" in command:
        _, runs = plan_sweep([*arguments, "sweep.seeds=[1]", "sweep.shots=[4]"])
        for run in runs[:-1]:
            step_model(run.arguments, gqa, trained_grounder, stepped)
        arguments = runs[-1].arguments
    run_here(arguments)
    config = Configuration.of(arguments).get_config()
    saved = Saved(Path(config.env.save_dir))
    unit, metric = REPORTS[config.model]
    assert (saved.metrics[unit], len(saved.predictions)) == (3, 3)
    assert isfinite(saved.metrics[metric])
    if "train" in config.run_type:
        steps = {state["step"].item() for state in saved.checkpoint["optimizer"]["state"].values()}
        assert steps == {1}


def test_the_published_settings_are_their_sources():
    """UNITER's batch is 5 x 5,120 tokens on each of 4 GPUs. The declarer trains on "all", as in appendix A."""
    uniter, declarer = (
        OmegaConf.load(SHIPPED_ROOT / f"projects/dpt/{name}.yaml") for name in ("vqa2_uniter", "declarer")
    )
    tokens_of_a_question = 80
    assert uniter.training.batch_size * uniter.training.update_frequency * tokens_of_a_question == 4 * 5 * 5120
    assert declarer.dataset_config.dpt_declarations.splits.train == ["train_all"]


def test_a_run_on_own_data_validates_each_epoch():
    """A small table would never reach an interval of so many updates."""
    paths = SHIPPED_ROOT.glob("projects/dpt/custom*.yaml")
    configs = [OmegaConf.create(mmf_dpt("config", f"config={path}")) for path in paths]
    assert {config.training.get("evaluation_interval", "MMF's") for config in configs} == {None}
