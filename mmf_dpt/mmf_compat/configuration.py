"""MMF's configuration, on today's omegaconf, with the model and the dataset named in the YAML file."""

import os
import warnings
from argparse import Namespace
from collections.abc import Callable
from typing import Any, Protocol, cast, runtime_checkable

import torch
from mmf.common.registry import registry
from mmf.utils import configuration as upstream
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.console import notice_once
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.cache import digest
from mmf_dpt.mmf_compat.checks import model_and_builder_classes
from mmf_dpt.mmf_compat.overrides import apply_override, parse_value, selects_defaults, split_overrides
from mmf_dpt.mmf_compat.yaml_files import load_yaml
from mmf_dpt.options import require_section

# The sections that decide a run's result.
DECIDING_SECTIONS = ("run_type", "model_config", "dataset_config", "optimizer", "scheduler", "training", "checkpoint")

# On these datasets of MMF's, any model gets our trainer unless its config names another.
QUESTION_DATASETS = ("vqa2", "vqa2_train_val", "vizwiz", "gqa")


@runtime_checkable
class AddsDefaults(Protocol):
    """A model or builder class whose defaults depend on the config, as a backbone's do on its type."""

    def add_defaults(self, config: DictConfig) -> None:
        """Fill in those options, in place. A class method."""


def allow_empty_defaults() -> None:
    """Silence omegaconf's warning of `${env:NAME,}`. That is how MMF's YAML files write an empty default."""
    warnings.filterwarnings("ignore", "In the sequence `.*,` some elements are missing")


class Configuration(upstream.Configuration):
    """A run's config: MMF's defaults, then the model's and the dataset's, the user's file, and the command line.

    `overrides` holds what the command line set, as it was typed.
    """

    def __init__(self, args: Namespace | None = None, default_only: bool = False) -> None:
        """MMF's steps, in its order. Git main's version would also resolve, so that no option follows another."""
        self.args = args or Namespace(opts=[])
        self.overrides = split_overrides(self.args.opts)
        self._register_resolvers()
        self._default_config = self.defaults()
        other_configs = self._build_other_configs() if args and not default_only else {}
        # Nothing else holds these two, so the merge need not copy them.
        self.config = cast(DictConfig, OmegaConf.unsafe_merge(self.defaults(), other_configs))
        self._apply_overrides(self.config)
        self._update_specific(self.config)
        self.upgrade(self.config)
        registry.register("config", self.config)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A spawned process needs the resolvers too."""
        self.__dict__.update(state)
        self._register_resolvers()

    @classmethod
    def of(cls, arguments: list[str]) -> "Configuration":
        """The configuration for a list of `key=value` arguments."""
        return cls(Namespace(opts=arguments, config_override=None))

    @staticmethod
    def defaults() -> DictConfig:
        """MMF's default config, with our option `env.download_datasets`."""
        config = load_yaml(upstream.get_default_config_path())
        config.env.download_datasets = False
        return config

    def settings_key(self) -> str:
        """A digest of the options that decide a run's result."""
        config = cast(dict[str, Any], OmegaConf.to_container(self.get_config(), resolve=True))
        config["training"].pop("num_workers")
        return digest([config.get(key) for key in DECIDING_SECTIONS])

    def _register_resolvers(self) -> None:
        """omegaconf 2.1 dropped `env`. MMF's own method would also clear the resolvers of the user's code."""
        resolvers: dict[str, Callable[..., object]] = {
            "env": lambda name, default=None: os.environ.get(name, default),
            "device_count": lambda: max(1, torch.cuda.device_count()),
            "resolve_cache_dir": upstream.resolve_cache_dir,
            "resolve_dir": upstream.resolve_dir,
        }
        for name, resolver in resolvers.items():
            OmegaConf.register_resolver(name, resolver, replace=True)

    def _build_opt_list(self, _: object) -> DictConfig:
        """The few options that decide which files are read. Missing keys are None, as they were in omegaconf 2.0."""
        names = {key: self.overrides.get(key) for key in ("config", "model", "datasets")}
        return OmegaConf.create({**names, "dataset": None, "env": {"user_dir": self.overrides.get("env.user_dir")}})

    def _build_user_config(self, opts: DictConfig) -> DictConfig:
        """The user's file. It and `opts` get the model's and the datasets' names, of which the command line's win."""
        config = OmegaConf.create(super()._build_user_config(opts))
        require_section(config.get("env", {}), "env")  # MMF looks into it before the files are merged.
        datasets = config.pop("dataset", None) or config.get("datasets")
        if opts.datasets:
            datasets = opts.datasets
        elif OmegaConf.is_list(datasets):
            datasets = ",".join(datasets)
        if datasets:
            datasets = datasets.replace(" ", "")
        config.model = opts.model = opts.model or config.get("model")
        config.datasets = opts.datasets = datasets
        if not (opts.model and opts.datasets):
            raise UserError(
                "Name a model and a dataset, in the config file or as model=NAME dataset=NAME. "
                "To begin with, try config=projects/dpt/demo.yaml."
            )
        return config

    def _build_model_config(self, opts: DictConfig) -> DictConfig:
        require_choice("model", opts.model, registry.mapping["model_name_mapping"])
        return super()._build_model_config(opts)

    def _build_dataset_config(self, opts: DictConfig) -> DictConfig:
        for name in opts.datasets.split(","):
            require_choice("dataset", name, registry.mapping["builder_name_mapping"])
        config = super()._build_dataset_config(opts)
        if opts.datasets in QUESTION_DATASETS and opts.model != "dpt":
            config.merge_with({"training": {"trainer": "dpt", "precision": "fp32"}})
        return config

    def _build_demjson_config(self, text: str | None) -> DictConfig:
        """The options of `--config_override`. demjson no longer builds, and YAML reads the same lax JSON."""
        values = parse_value(text.strip()) if text else {}
        if not isinstance(values, dict):
            raise UserError(f"--config_override needs a JSON object, not {text}")
        return OmegaConf.create(values)

    def _apply_overrides(self, config: DictConfig) -> None:
        """Apply the overrides that select defaults, then add those defaults, then apply the other overrides."""
        keys = [key for key in self.overrides if key not in ("model", "datasets")]
        early_keys = [key for key in keys if selects_defaults(config, key)]
        late_keys = [key for key in keys if key not in early_keys]
        for key in early_keys:
            apply_override(config, key, self.overrides[key])
        if config.get("model"):
            for plugin_class in model_and_builder_classes(config):
                if isinstance(plugin_class, AddsDefaults):
                    plugin_class.add_defaults(config)
        for key in late_keys:
            apply_override(config, key, self.overrides[key])

    def _update_specific(self, config: DictConfig) -> DictConfig:
        """MMF's version fails without the optional `learning_rate`, and warns on every machine without a GPU."""
        for name, default in self._default_config.items():
            if OmegaConf.is_dict(default):
                require_section(config[name], str(name))
        if not torch.cuda.is_available():
            if torch.cuda.device_count() and "cuda" in config.training.device:
                notice_once("Warning: torch cannot use this machine's GPUs. Its driver may be too old. Using the CPU.")
            config.training.device = "cpu"
        unresolved: Any = OmegaConf.to_container(config.distributed)
        has_a_process_for_each_gpu = "device_count" in str(unresolved["world_size"])
        if has_a_process_for_each_gpu and "cuda" not in config.training.device:
            config.distributed.world_size = 1
        if config.get("learning_rate") is not None:
            OmegaConf.update(config, "optimizer.params.lr", config.learning_rate)
        return config
