"""Mistakes in a configuration that can be named before any data loads."""

import re
from typing import Any

from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError, require_choice, suggest

STAGES = ("train", "val", "test", "inference", "predict")


def stages(run_type: object) -> list[str]:
    return re.split(r"[_+]", str(run_type))


def roles_in_use(run_type: object) -> dict[str, bool]:
    """The splits that a run loads, and whether it cannot do without them: training validates only if it can."""
    named = {"test" if stage in ("inference", "predict") else stage for stage in stages(run_type)}
    used = named | ({"val"} if "train" in named else set())
    return {role: role in named for role in ("train", "val", "test") if role in used}


def owners(config: DictConfig) -> list[Any]:
    """The classes of the model and of the dataset builders."""
    return [registry.get_model_class(config.model), *map(registry.get_builder_class, config.datasets.split(","))]


def check_config(config: DictConfig) -> None:
    """Check what MMF takes on trust; then let each class in use that has a `check_config` check its own section."""
    for stage in stages(config.run_type):
        if stage not in STAGES:
            raise UserError(f"run_type cannot be '{config.run_type}': '{stage}' is no stage. {suggest(stage, STAGES)}")
    try:
        require_registered("training.trainer", config.training.trainer, "trainer")
        for owner in (*owners(config), registry.get_trainer_class(config.training.trainer)):
            if hasattr(owner, "check_config"):
                owner.check_config(config)
        OmegaConf.to_container(config, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def require_registered(key: str, entry: Any, kind: str) -> None:
    """`entry` is a name, or a section with one as its `type`, from MMF's registry of this `kind`."""
    name = entry.get("type") if isinstance(entry, dict | DictConfig) else entry
    require_choice(key, name, registry.mapping[f"{kind}_name_mapping"])
