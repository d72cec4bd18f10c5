"""The config sections that our trainer reads. MMF ignores a mistyped key in a YAML file."""

from collections.abc import Mapping
from functools import cache
from inspect import signature
from typing import Any

import torch
from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.pickles import load_torch
from mmf_dpt.mmf_compat.checks import require_registered, roles_in_use
from mmf_dpt.mmf_compat.configuration import QUESTION_DATASETS, Configuration, load_yaml
from mmf_dpt.mmf_compat.trainer import UPSTREAM_TRAINER
from mmf_dpt.options import reject_unknown_keys, require_range
from mmf_dpt.shipped import default_config
from mmf_dpt.training.checkpoints import checkpoint_to_load
from mmf_dpt.training.precision import PRECISIONS

SECTIONS = ("training", "evaluation", "checkpoint", "distributed", "env")
LEAST_VALUES = {
    "training.batch_size": 1,
    "training.update_frequency": 1,
    "training.log_interval": 1,
    "training.checkpoint_interval": 1,
    "training.evaluation_interval": 1,
    "training.num_workers": 0,
    "training.max_updates": 0,
    "training.max_epochs": 0,
    "training.seed": -1,
    "evaluation.batch_size": 1,
    "evaluation.examples": 0,
    "checkpoint.max_to_keep": -1,
}
MAY_BE_NULL = (
    "training.max_updates",
    "training.max_epochs",
    "training.evaluation_interval",
    "training.seed",
    "evaluation.batch_size",
)


def complete_trainer_config(config: DictConfig) -> None:
    """Fill in the trainer's defaults, which only our own models' configs bring, and refuse what it cannot run."""
    defaults = _defaults()
    for section in SECTIONS:
        _check_section(config[section], defaults[section], section)
        config[section] = OmegaConf.merge(defaults[section], config[section])
    _follow_git_mains_options(config)
    for key, least in LEAST_VALUES.items():
        value = OmegaConf.select(config, key)
        if type(value) is not int and not (value is None and key in MAY_BE_NULL):
            raise UserError(f"{key} must be a whole number, not {value!r}.")
        require_range(key, value, least)
    require_choice("training.precision", config.training.precision, ["auto", *PRECISIONS])
    require_choice("evaluation.predict_file_format", config.evaluation.predict_file_format, ["json"])
    if config.datasets in QUESTION_DATASETS and "dpt_accuracy" not in config.evaluation.metrics:
        config.evaluation.metrics.append("dpt_accuracy")
    for metric in config.evaluation.metrics:
        require_registered("evaluation.metrics", metric, "metric")
    if "," in config.datasets:
        raise UserError(f"The dpt trainer takes one dataset. For several, set training.trainer={UPSTREAM_TRAINER}.")
    if "train" in roles_in_use(config.run_type) and config.training.max_updates is config.training.max_epochs is None:
        raise UserError("Set training.max_updates or training.max_epochs.")
    if config.training.seed in (None, -1) and config.checkpoint.resume and (path := checkpoint_to_load(config)):
        # The seed was drawn at random, and decides the batches that are left.
        config.training.seed = load_torch(path).get("config", {}).get("training", {}).get("seed")
    if config.training.seed is None:  # Git main knows only this spelling of a random seed.
        config.training.seed = -1
    _complete_optimizer(config.optimizer)
    if config.training.lr_scheduler:
        reject_unknown_keys(config.scheduler, ["type", "params"], "scheduler")
        require_registered("scheduler.type", config.scheduler, "scheduler")
        if check := getattr(registry.get_scheduler_class(config.scheduler.type), "check_config", None):
            check(config)


def _follow_git_mains_options(config: DictConfig) -> None:
    training = config.training
    if training.get("fp16"):
        training.precision = "fp16"
    if training.get("batch_size_per_device"):
        training.batch_size = training.batch_size_per_device * config.distributed.world_size
    if config.optimizer.get("enable_state_sharding"):
        raise UserError(f"optimizer.enable_state_sharding needs training.trainer={UPSTREAM_TRAINER}.")


@cache
def _defaults() -> Any:
    return OmegaConf.merge(Configuration.defaults(), load_yaml(default_config("trainer")))


def _check_section(section: Any, defaults: Mapping[str, Any], path: str) -> None:
    reject_unknown_keys(section, defaults, path)
    for key, value in section.items():
        default = defaults[key]
        if isinstance(default, Mapping) and default:
            _check_section(value, default, f"{path}.{key}")
        elif isinstance(default, bool) and not isinstance(value, bool):
            raise UserError(f"{path}.{key} must be true or false, not {value!r}.")


def _complete_optimizer(section: DictConfig) -> None:
    reject_unknown_keys(section, ["type", "params", *_defaults().optimizer], "optimizer")
    from_torch = {name: cls for name, cls in vars(torch.optim).items() if isinstance(cls, type) and name != "Optimizer"}
    classes = {**registry.mapping["optimizer_name_mapping"], **from_torch}
    require_choice("optimizer.type", section.get("type"), classes)
    accepted, params = signature(classes[section.type]).parameters, section.get("params", {})
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        reject_unknown_keys(params, accepted, "optimizer.params")
    if "fused" in accepted and not params.get("foreach"):
        section.params = params = {"fused": True, **params}
    try:
        classes[section.type]([torch.zeros(1, 1, requires_grad=True)], **params)
    except (TypeError, ValueError) as error:
        raise UserError(f"optimizer.params {params} do not suit {section.type}: {error}") from error
