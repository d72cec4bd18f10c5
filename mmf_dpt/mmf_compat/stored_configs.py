"""The config.yaml of an earlier release's run, as a config of today's. Only this module knows the old keys."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.defaults import is_our_dataset
from mmf_dpt.model import old_formats
from mmf_dpt.model.options import SECTION

# What a dataset's section repeated, and the model's option that is now its only home.
REPEATED = {
    "backbone": "backbone",
    "gap": "gap",
    "processors.declarer.params.model": "declarer",
    "processors.prompt.params.backbone": "backbone",
    "processors.prompt.params.task": "task",
    "processors.prompt.params.prompt": "prompt",
}


def upgrade_config(config: DictConfig) -> None:
    """Change a user's `config` in place."""
    datasets = config.get("dataset_config")
    for name in datasets if OmegaConf.is_dict(datasets) else ():
        if is_our_dataset(name):
            _drop_repeated_options(config, f"dataset_config.{name}")
    own_data = OmegaConf.select(config, "dataset_config.dpt_custom")
    if OmegaConf.is_dict(own_data):
        own_data.pop("stable_split", None)  # A checkpoint says which split it had.
    mapping = OmegaConf.select(config, "checkpoint.pretrained_state_mapping")
    if OmegaConf.is_dict(mapping):
        renamed = {old_formats.upgrade_key(ours): old_formats.upgrade_key(theirs) for ours, theirs in mapping.items()}
        config.checkpoint.pretrained_state_mapping = renamed


def _drop_repeated_options(config: DictConfig, dataset: str) -> None:
    for key, option in REPEATED.items():
        parent_key, _, name = f"{dataset}.{key}".rpartition(".")
        parent: Any = OmegaConf.select(config, parent_key)
        if not OmegaConf.is_dict(parent) or name not in parent:
            continue
        own = OmegaConf.select(config, f"{SECTION}.{option}")
        if own is None or (not OmegaConf.is_dict(own) and own != parent[name]):
            raise UserError(f"{dataset}.{key} is no option. Set {SECTION}.{option} instead.")
        del parent[name]
