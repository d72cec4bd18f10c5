"""Mistakes in a configuration that can be named before any data loads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Protocol, runtime_checkable

from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.console import notice_once
from mmf_dpt.errors import UserError, first_line, require_choice, suggest

STAGES = ("train", "val", "test", "inference", "predict")
SECTIONS = (
    *("model_config", "dataset_config", "training", "trainer", "evaluation", "optimizer", "scheduler", "checkpoint"),
    *("distributed", "includes", "run_type", "sweep"),
)


@runtime_checkable
class ChecksConfig(Protocol):
    """A model, builder or trainer class that checks its own section of the config."""

    def check_config(self, config: DictConfig) -> None:
        """Raise a `UserError` for a bad option. A class method, which may also complete the section in place."""


def stages(run_type: object) -> list[str]:
    """The stages that a run type names: "train_val" -> ["train", "val"]."""
    return re.split(r"[_+]", str(run_type))


def splits_in_use(run_type: object) -> dict[str, bool]:
    """The splits that a run loads, and whether it cannot do without them: training validates only if it can."""
    required = {"test" if stage in ("inference", "predict") else stage for stage in stages(run_type)}
    optional = {"val"} if "train" in required else set()
    return {role: role in required for role in ("train", "val", "test") if role in required | optional}


def model_and_builder_classes(config: DictConfig) -> list[type]:
    """The classes of the model and of the dataset builders."""
    builder_classes = [registry.get_builder_class(name) for name in config.datasets.split(",")]
    return [registry.get_model_class(config.model), *builder_classes]


def check_config(config: DictConfig) -> None:
    """Check what MMF takes on trust; then let the model, the builders and the trainer check their sections."""
    for stage in stages(config.run_type):
        if stage not in STAGES:
            raise UserError(f"run_type cannot be '{config.run_type}': '{stage}' is no stage. {suggest(stage, STAGES)}")
    _warn_of_mistyped_sections(config)
    if config.model != "dpt" and "dpt" in config.model_config:
        notice_once(f"This run is of the model {config.model}, without DPT. With DPT, the model is `dpt`.")
    with config_errors():
        require_registered("training.trainer", config.training.trainer, "trainer")
        trainer_class = registry.get_trainer_class(config.training.trainer)
        for plugin_class in (*model_and_builder_classes(config), trainer_class):
            if isinstance(plugin_class, ChecksConfig):
                plugin_class.check_config(config)
        OmegaConf.to_container(config, resolve=True)  # Fails on a broken interpolation.


def _warn_of_mistyped_sections(config: DictConfig) -> None:
    """A config may have sections of its own, so only one that is nearly one of MMF's is named."""
    for name in config:
        near = get_close_matches(str(name), SECTIONS, n=1, cutoff=0.85)
        if near and name not in SECTIONS:
            notice_once(f"Warning: nothing here reads the config's '{name!s}'. Did you mean '{near[0]}'?")


@contextmanager
def config_errors() -> Iterator[None]:
    """Make omegaconf's errors a `UserError` that names the key."""
    try:
        yield
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {first_line(error)}") from error


def require_registered(key: str, entry: object, kind: str) -> None:
    """Require a name from MMF's registry of this `kind`. `entry` is the name, or a section with it as `type`."""
    name = entry.get("type") if isinstance(entry, dict | DictConfig) else entry
    require_choice(key, name, registry.mapping[f"{kind}_name_mapping"])
