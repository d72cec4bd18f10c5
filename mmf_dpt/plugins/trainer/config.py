"""The config sections that our trainer reads. MMF ignores a mistyped key in a YAML file."""

from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from inspect import signature
from typing import Any

import torch
from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.pickles import load_torch
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.mmf_compat.checks import ChecksConfig, require_registered, splits_in_use
from mmf_dpt.mmf_compat.configuration import Configuration, load_yaml
from mmf_dpt.mmf_compat.defaults import QUESTION_DATASETS, is_our_dataset
from mmf_dpt.mmf_compat.trainer import UPSTREAM_TRAINER
from mmf_dpt.model.saved_grounder import GROUNDER
from mmf_dpt.modules.precision import PRECISIONS
from mmf_dpt.options import reject_unknown_keys, require_range, require_section
from mmf_dpt.registry import type_of
from mmf_dpt.shipped import default_config_path

SECTIONS = ("training", "evaluation", "checkpoint", "distributed", "env")
OPEN_SECTIONS = ("training.wandb",)  # Its other keys go to `wandb.init`.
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
    "training.batch_photos": 1,
    "training.batch_tokens": 1,
    "evaluation.batch_photos": 1,
    "evaluation.batch_tokens": 1,
    "distributed.timeout_seconds": 1,
    "evaluation.examples": 0,
    "checkpoint.max_to_keep": -1,
}
FUSED_ONLY_ON_A_CPU = ("Adagrad",)  # In torch 2.11.
MAY_BE_NULL = (
    "training.max_updates",
    "training.max_epochs",
    "training.evaluation_interval",
    "training.seed",
    "evaluation.batch_size",
    "training.batch_photos",
    "training.batch_tokens",
    "evaluation.batch_photos",
    "evaluation.batch_tokens",
)


def add_trainer_defaults(config: DictConfig) -> None:
    """Add the options that MMF's defaults lack, and on a dataset of questions its official accuracy."""
    for section in SECTIONS:
        _add_missing(config[section], _defaults()[section])
    answers_questions = config.model != GROUNDER and (
        config.datasets in QUESTION_DATASETS or is_our_dataset(config.datasets)
    )
    metrics = config.evaluation.metrics
    if answers_questions and OmegaConf.is_list(metrics) and "dpt_accuracy" not in map(type_of, metrics):
        metrics.append("dpt_accuracy")


def _add_missing(section: DictConfig, defaults: DictConfig) -> None:
    for key, default in defaults.items_ex(resolve=False):
        if key not in section:
            section[key] = default
        elif OmegaConf.is_dict(default) and OmegaConf.is_dict(section[key]):
            _add_missing(section[key], default)


def complete_trainer_config(config: DictConfig) -> None:
    """Refuse what the trainer cannot run, and settle the options that follow from others."""
    for section in SECTIONS:
        _check_section(config[section], _defaults()[section], section)
    _follow_git_mains_options(config)
    _check_numbers(config)
    require_choice("training.precision", config.training.precision, ["auto", *PRECISIONS])
    for package, is_on in {"tensorboard": config.training.tensorboard, "wandb": config.training.wandb.enabled}.items():
        if is_on and not find_spec(package):
            raise UserError(f'training.{package} needs that package: pip install "mmf-dpt[{package}]".')
    _check_evaluation(config)
    if "," in config.datasets:
        raise UserError(f"The dpt trainer takes one dataset. For several, set training.trainer={UPSTREAM_TRAINER}.")
    has_limit = config.training.max_updates is not None or config.training.max_epochs is not None
    if "train" in splits_in_use(config.run_type) and not has_limit:
        raise UserError("Set training.max_updates or training.max_epochs.")
    _complete_seed(config)
    _complete_optimizer(config.optimizer, "cuda" in config.training.device)
    if config.training.lr_scheduler:
        _check_scheduler(config)


def _check_numbers(config: DictConfig) -> None:
    for key, least in LEAST_VALUES.items():
        value = OmegaConf.select(config, key)
        if type(value) is not int and not (value is None and key in MAY_BE_NULL):
            raise UserError(f"{key} must be a whole number, not {value!r}.")
        require_range(key, value, least)


def _check_evaluation(config: DictConfig) -> None:
    require_choice("evaluation.predict_file_format", config.evaluation.predict_file_format, ["json"])
    for metric in config.evaluation.metrics:
        require_registered("evaluation.metrics", metric, "metric")


def _complete_seed(config: DictConfig) -> None:
    """A resumed run whose seed was drawn at random takes it again, as it decides the batches that are left."""
    if config.training.seed in (None, -1) and config.checkpoint.resume:
        checkpoint = checkpoint_to_load(config)
        if checkpoint:
            config.training.seed = load_torch(checkpoint).get("config", {}).get("training", {}).get("seed")
    if config.training.seed is None:  # Git main knows only this spelling of a random seed.
        config.training.seed = -1


def _check_scheduler(config: DictConfig) -> None:
    reject_unknown_keys(config.scheduler, ["type", "params"], "scheduler")
    require_registered("scheduler.type", config.scheduler, "scheduler")
    scheduler_class = registry.get_scheduler_class(config.scheduler.type)
    if isinstance(scheduler_class, ChecksConfig):
        scheduler_class.check_config(config)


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
    return OmegaConf.merge(Configuration.defaults(), load_yaml(default_config_path("trainer")))


def _check_section(section: Any, defaults: Any, path: str) -> None:
    """Refuse keys that `defaults` lack, and anything but true or false where they have that."""
    if path in OPEN_SECTIONS:
        require_section(section, path)
    else:
        reject_unknown_keys(section, defaults, path)
    for key, default in defaults.items_ex(resolve=False):
        if isinstance(default, Mapping) and default:
            _check_section(section[key], default, f"{path}.{key}")
        elif isinstance(default, bool) and not isinstance(section[key], bool):
            raise UserError(f"{path}.{key} must be true or false, not {section[key]!r}.")


def _complete_optimizer(section: DictConfig, on_gpu: bool) -> None:
    """Check the optimizer's options by building one, and ask for its fused kernel if it has one."""
    reject_unknown_keys(section, ["type", "params", *_defaults().optimizer], "optimizer")
    from_torch = {name: cls for name, cls in vars(torch.optim).items() if isinstance(cls, type) and name != "Optimizer"}
    classes = {**registry.mapping["optimizer_name_mapping"], **from_torch}
    require_choice("optimizer.type", section.get("type"), classes)
    accepted = signature(classes[section.type]).parameters
    params = section.get("params", {})
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        reject_unknown_keys(params, accepted, "optimizer.params")
    can_fuse = "fused" in accepted and not (on_gpu and section.type in FUSED_ONLY_ON_A_CPU)
    if can_fuse and not params.get("foreach"):
        params = {"fused": True, **params}
        section.params = params
    try:
        classes[section.type]([torch.zeros(1, 1, requires_grad=True)], **params)
    except (TypeError, ValueError) as error:
        raise UserError(f"optimizer.params {params} do not suit {section.type}: {error}") from error
