import json
from argparse import Namespace
from copy import deepcopy

import pytest
from mmf.common.registry import registry
from omegaconf import OmegaConf

from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.checks import check_config
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.mmf_compat.overrides import parse_value

GQA = "config=projects/dpt/gqa.yaml"


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path, gqa):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GQA_DIR", str(gqa))
    monkeypatch.setitem(registry.mapping["state"], "config", None)
    monkeypatch.setattr("mmf_dpt.data.datasets.gqa.Gqa.questions", lambda *_: pytest.fail("Data was loaded."))


def build(*arguments, override=None):
    return Configuration(Namespace(opts=list(arguments), config_override=override)).get_config()


def test_a_backbones_type_brings_its_own_options():
    backbone = build(
        GQA, "model_config.dpt.backbone.shorter_side=64", "model_config.dpt.backbone.type=vilt"
    ).model_config.dpt.backbone
    assert (backbone.weights, backbone.shorter_side, "tags" in backbone) == ("dandelin/vilt-b32-mlm", 64, False)


@pytest.mark.parametrize("component", ["mlm_head", "itm_head", "declarer"])
@pytest.mark.parametrize("in_file", ["other", "{type: other}"])
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["=mine"], {"type": "mine", "size": 1}),
        (["=2024"], {"type": "2024", "size": 1}),
        ([".type=mine"], {"type": "mine", "size": 1}),
        (["={type: mine, size: 3}"], {"type": "mine", "size": 3}),
        (["={size: 3}"], {"type": "other", "size": 3}),
        ([".size=3", "=mine"], {"type": "mine", "size": 3}),
    ],
)
def test_a_components_name_is_set_once_before_its_defaults(
    monkeypatch, tmp_path, component, in_file, overrides, expected
):
    def add_defaults(config):
        value = config.model_config.dpt[component]
        section = {"type": value} if isinstance(value, str) else value
        config.model_config.dpt[component] = {"size": 1, **section}

    monkeypatch.setattr(registry.get_model_class("dpt"), "add_defaults", add_defaults)
    model_config = f"{{dpt: {{{component}: {in_file}}}}}"
    (tmp_path / "mine.yaml").write_text(f"includes: [projects/dpt/gqa.yaml]\nmodel_config: {model_config}")
    config = build("config=mine.yaml", *(f"model_config.dpt.{component}{override}" for override in overrides))
    assert config.model_config.dpt[component] == expected


def test_a_component_that_comes_with_the_defaults_can_be_set():
    config = build(GQA, "dataset_config.dpt_gqa.processors.declarer.type=mine")
    declarer = config.dataset_config.dpt_gqa.processors.declarer
    assert (declarer.type, list(declarer)) == ("mine", ["type", "params"])


def nested(key, value):
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


@pytest.mark.parametrize(
    "options",
    [
        {"model_config.dpt.backbone": {"type": "uniter"}},
        {"model_config.dpt": {"backbone": {"type": "vilt", "shorter_side": 64}}},
        {"model_config.dpt.backbone.type": "mmf", "model_config.dpt.backbone.model": "vilbert"},
        {"training.max_updates": 7},
        {"optimizer.type": "SGD", "optimizer.params.momentum": 0.5},
        {"scheduler": {"type": "warmup_linear", "params": {"num_warmup_steps": 1, "num_training_steps": 2}}},
        {"dataset_config.dpt_gqa.held_out": 0.5, "training.wandb.tags": ["a"]},
        {"model": "visual_bert", "training.validate": False},
    ],
)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(tmp_path, options):
    in_file = OmegaConf.merge(*(nested(key, value) for key, value in options.items()))
    OmegaConf.save({"includes": ["projects/dpt/gqa.yaml"], **in_file}, tmp_path / "mine.yaml")
    typed = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in options.items()]
    one, other = (
        OmegaConf.to_container(each, resolve=True) for each in (build("config=mine.yaml"), build(GQA, *typed))
    )
    assert {**one, "config": None} == {**other, "config": None}


def test_our_params_stay_out_of_another_type_of_optimizer_or_scheduler():
    recipe = "config=projects/dpt/gqa_blip.yaml"
    config = build(recipe, "optimizer.type=SGD", "scheduler.type=warmup_linear", "scheduler.params.num_warmup_steps=1")
    assert (list(config.optimizer.params), config.scheduler.params) == (["lr"], {"num_warmup_steps": 1})
    assert build(recipe, "optimizer.type=AdamW").optimizer.params.weight_decay == 0.05


def test_the_later_limit_replaces_the_earlier_and_two_together_both_hold():
    def limits(*arguments):
        training = build(*arguments).training
        return training.max_updates, training.max_epochs

    assert limits(GQA, "training.max_updates=7") == (7, None)
    assert limits(GQA, "training.max_updates=7", "training.max_epochs=2") == (7, 2)
    config = build("config=projects/dpt/gqa_visual_bert.yaml", "training.max_epochs=2")
    assert (config.training.max_updates, config.scheduler.params.num_training_steps) == (None, 672)


def test_a_changed_file_is_read_anew(tmp_path):
    (tmp_path / "mine.yaml").write_text("includes: [projects/dpt/gqa.yaml, seed.yaml]")
    for seed in (1, 2):
        (tmp_path / "seed.yaml").write_text(f"training: {{seed: {seed}}}")
        assert build("config=mine.yaml").training.seed == seed
    (tmp_path / "projects/dpt").mkdir(parents=True)
    (tmp_path / "projects/dpt/gqa.yaml").write_text("{model: visual_bert, dataset: vqa2}")
    assert build("config=mine.yaml").model == "visual_bert"
    (tmp_path / "seed.yaml").unlink()
    with pytest.raises(UserError, match="no config file"):
        build("config=mine.yaml")


def test_configs_share_no_state():
    build(GQA).model_config.dpt.losses.append("mine")
    config = build(GQA)
    assert "mine" not in config.model_config.dpt.losses
    OmegaConf.set_readonly(deepcopy(config), True)
    assert not OmegaConf.is_readonly(config)


def test_gqa_has_the_papers_settings(monkeypatch):
    config = build(GQA)
    model, training = config.model_config.dpt, config.training
    assert (model.task, model.candidates, model.training_candidates) == ("mlm_itm", 8, None)
    assert (training.batch_size * training.update_frequency, config.optimizer.params.lr) == (64, 5e-5)
    assert config.dataset_config.dpt_gqa.splits == {"train": ["train", "val"], "val": [], "test": ["testdev"]}
    assert model.backbone.weights == "google-bert/bert-base-uncased"
    monkeypatch.setenv("VINVL_DIR", "weights/vinvl")
    assert build(GQA).model_config.dpt.backbone.weights == "weights/vinvl"


def test_the_command_lines_model_and_dataset_win():
    config = build(GQA, "model=visual_bert", "dataset=vqa2")
    assert (config.model, config.datasets) == ("visual_bert", "vqa2")
    assert (list(config.model_config), list(config.dataset_config)) == (["visual_bert"], ["vqa2"])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(word, True) for word in ("true", "True")],
        *[(word, False) for word in ("false", "False")],
        *[(word, None) for word in ("null", "None")],
        *[(text, text) for text in ("no", "007", "a=b", "my folder, 2", "./save", "")],
        ("1e-4", 1e-4),
        ("[train, val]", ["train", "val"]),
        ("{a: [1e-3, null]}", {"a": [1e-3, None]}),
    ],
)
def test_values_mean_what_they_say(text, value):
    assert repr(parse_value(text)) == repr(value)


def test_overrides_reach_the_config():
    typed = [
        "checkpoint.resume=true",
        "training.lr_scheduler=false",
        "training.max_epochs=null",
        "env.save_dir=lr=1/a=b",
    ]
    config = build(GQA, *typed, "optimizer.params.betas=(0.9,0.98)", "evaluation.metrics[0]=accuracy")
    assert (config.checkpoint.resume, config.training.lr_scheduler, config.training.max_epochs) == (True, False, None)
    assert (config.env.save_dir, config.optimizer.params.betas) == ("lr=1/a=b", [0.9, 0.98])
    assert config.evaluation.metrics[0] == "accuracy"
    assert build(GQA, "env.save_dir=2024").env.save_dir == "2024"


def test_mmfs_other_ways_to_override_still_work():
    assert build("config", "projects/dpt/gqa.yaml", "training.batch_size", "3").training.batch_size == 3
    assert build(GQA, override="{training: {batch_size: 5}}").training.batch_size == 5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("run_type=trian", "'trian' is no stage. Did you mean 'train'"),
        ("run_type=val", r"needs dataset_config\.dpt_gqa\.splits\.val"),
        ("model=dtp", "model cannot be 'dtp'"),
        ("dataset=gqaa", "dataset cannot be 'gqaa'"),
        ("training.max_update=3", r"'training\.max_update'. Did you mean 'max_updates'"),
        ("training.max_updates=two", r"training\.max_updates must be a whole number, not 'two'"),
        ("training.batch_size=0", r"training\.batch_size must be at least 1"),
        ("training.precision=half", r"training\.precision cannot be 'half'"),
        ("checkpoint.resume=yes", r"checkpoint\.resume must be true or false"),
        ("checkpoint.resume_file=gone.ckpt", r"gone\.ckpt, which is not a file"),
        ("model_config.dpt.backbone.type=vit", "Did you mean 'vilt'"),
        ("model_config.dpt.prompt=masked", "Did you mean 'mask'"),
        ("dataset_config.dpt_gqa.features=nowhere", "no feature files at nowhere"),
        ("model_config.dpt.task=itm", r"model_config\.dpt\.task cannot be 'itm'"),
        ("model_config.dpt.candidates=many", r"model_config\.dpt\.candidates: Value 'many'"),
        ("model_config.dpt.backbone.dropout=1.5", r"backbone\.dropout must be at least 0 and below 1"),
        ("optimizer.params.lr=fast", "do not suit AdamW"),
        ("dataset_config.dpt_gqa.splits.val=testdev", "a test split is nothing to pick a checkpoint with"),
        ("dataset_config.dpt_gqa.splits.train=[train,testdev_all]", "a test split is nothing to train on"),
        ("dataset_config.dpt_gqa.splits.val=val", "both have 'val'"),
        ("config=projects/dpt/gqqa.yaml", r"no config file projects/dpt/gqqa\.yaml.*projects/dpt/gqa\.yaml"),
        ("stray", "'stray' is not of the form key=value"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(override, message):
    with pytest.raises(UserError, match=message):
        check_config(build(GQA, "training.seed=1", override))


@pytest.mark.parametrize(
    "section",
    [
        "model_config.dpt",
        "model_config.dpt.backbone",
        "dataset_config.dpt_gqa",
        "dataset_config.dpt_gqa.splits",
        "dataset_config.dpt_gqa.processors",
        "dataset_config.dpt_gqa.processors.prompt.params",
        "dataset_config.dpt_gqa.processors.declarer.params",
        "training",
        "training.early_stop",
        "checkpoint",
        "optimizer.params",
        "scheduler.params",
    ],
)
def test_an_unknown_key_in_a_file_is_named(tmp_path, section):
    nested = "".join(f"{{{name}: " for name in section.split(".")) + "{tpyo: 1}" + "}" * (section.count(".") + 1)
    (tmp_path / "mine.yaml").write_text("{includes: [projects/dpt/gqa.yaml], " + nested[1:])
    with pytest.raises(UserError, match=f"Unknown config key '{section}.tpyo'"):
        check_config(build("config=mine.yaml"))


@pytest.mark.parametrize("section", ["training: 8", "env:", "model_config: {dpt: }", "dataset_config: {dpt_gqa: x}"])
def test_a_section_that_is_not_one_is_named(tmp_path, section):
    (tmp_path / "mine.yaml").write_text(f"includes: [projects/dpt/gqa.yaml]\n{section}")
    with pytest.raises(UserError, match=f"^{section.partition(':')[0]}.* must be a section of options"):
        check_config(build("config=mine.yaml"))


@pytest.mark.parametrize(
    ("content", "message"),
    [("a: [", "not a UTF-8 YAML config"), ("includes: [mine.yaml]", "includes itself"), ("", "Name a model")],
)
def test_a_broken_file_is_explained(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        build("config=mine.yaml")
