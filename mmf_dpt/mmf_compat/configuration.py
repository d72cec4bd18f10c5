"""MMF's configuration, on today's omegaconf, with the model and the dataset named in the YAML file."""

import os
import pickle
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
from mmf_dpt.mmf_compat.checks import config_errors, model_and_builder_classes
from mmf_dpt.mmf_compat.defaults import default_configs
from mmf_dpt.mmf_compat.layers import Layer, Layers
from mmf_dpt.mmf_compat.overrides import add_override, is_option, parse_value, split_overrides, unknown_key
from mmf_dpt.mmf_compat.stored_configs import upgrade_config
from mmf_dpt.mmf_compat.yaml_files import layers_of, load_yaml
from mmf_dpt.modules.precision import require_supported
from mmf_dpt.options import require_section

# The sections that decide a run's result.
DECIDING_SECTIONS = ("run_type", "model_config", "dataset_config", "optimizer", "scheduler", "training", "checkpoint")


@runtime_checkable
class AddsDefaults(Protocol):
    """A model, builder or trainer class whose defaults depend on the config, as a backbone's do on its type."""

    def add_defaults(self, config: DictConfig) -> None:
        """Fill in those options, in place. A class method."""


def allow_empty_defaults() -> None:
    """Silence omegaconf's warning of `${env:NAME,}`. That is how MMF's YAML files write an empty default."""
    warnings.filterwarnings("ignore", "In the sequence `.*,` some elements are missing")


class Configuration(upstream.Configuration):
    """A run's config: MMF's defaults, then the model's and the dataset's, the user's file, and the command line.

    `overrides` holds what the command line set, as it was typed, and `layers` what each source set.
    """

    def __init__(self, args: Namespace | None = None, default_only: bool = False) -> None:
        """MMF's steps, in its order. Git main's version would also resolve, so that no option follows another."""
        self.args = args or Namespace(opts=[])
        self.overrides = split_overrides(self.args.opts)
        self._register_resolvers()
        self._default_config = self.defaults()
        self.layers = Layers()
        with config_errors():
            self.config = self._build() if args and not default_only else self.defaults()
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
        """MMF's default config, with our options `env.download_datasets` and `trust_code`."""
        config = load_yaml(upstream.get_default_config_path())
        config.env.download_datasets = False
        config.trust_code = False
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

    def _build(self) -> DictConfig:
        """Merge the command line into the user's file, and then complete the two as one."""
        self._opts_config = self._build_opt_list(None)
        self._user_config = self._build_user_config(self._opts_config)
        self.import_user_dir()
        in_json = self._build_demjson_config(self.args.config_override)
        given = cast(DictConfig, OmegaConf.merge(self._user_config, in_json))
        config, default_layers = self._completed(given)

        # An option may exist only through another's value, as a backbone's do through its type.
        typed = OmegaConf.create()
        pending = [key for key in self.overrides if key not in ("model", "datasets")]
        while pending:
            known = [key for key in pending if is_option(config, key)]
            if not known:
                raise unknown_key(config, pending[0])
            for key in sorted(known, key=lambda key: key.count(".")):  # A section, and then its options.
                add_override([given, typed], config, key, self.overrides[key])
                pending.remove(key)
            config, default_layers = self._completed(given)

        in_file = layers_of(self.config_path) if self.config_path else []
        self.layers = Layers([*default_layers, *in_file, Layer.of(in_json), Layer.of(typed)])
        for section in ("optimizer", "scheduler"):
            self.layers.drop_params_of_a_replaced_type(config, section)
        if OmegaConf.select(config, "training.trainer") == "dpt":
            self.layers.keep_the_later_limit(config)
        return config

    def _completed(self, given: DictConfig) -> tuple[DictConfig, list[Layer]]:
        """A new config of `given` over all defaults that it selects, and the layers of the model's."""
        names = self._opts_config
        require_choice("model", names.model, registry.mapping["model_name_mapping"])
        for dataset in names.datasets.split(","):
            require_choice("dataset", dataset, registry.mapping["builder_name_mapping"])
        given = pickle.loads(pickle.dumps(given))  # Faster than deepcopy.
        upgrade_config(given)
        ours, theirs = default_configs(names.model, names.datasets, given)
        layers = [Layer.of(ours, is_shipped=True), Layer.of(theirs)]
        # Nothing else holds these, so the merge need not copy them.
        merged = OmegaConf.unsafe_merge(self.defaults(), ours, theirs, self._build_dataset_config(names), given)
        config = cast(DictConfig, merged)
        for name, default in self._default_config.items():
            if OmegaConf.is_dict(default):
                require_section(config[name], str(name))
        trainer_class = registry.get_trainer_class(str(config.training.trainer))
        for plugin_class in (*model_and_builder_classes(config), trainer_class):
            if isinstance(plugin_class, AddsDefaults):
                plugin_class.add_defaults(config)
        return config, layers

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
        if opts.model == "dpt" and datasets == "vinvl":  # It only adds a text to another dataset, and DPT has its own.
            datasets = OmegaConf.select(config, "dataset_config.vinvl.base_dataset_name", default="vqa2")
        config.datasets = opts.datasets = datasets
        if not (opts.model and opts.datasets):
            raise UserError(
                "Name a model and a dataset, in the config file or as model=NAME dataset=NAME. "
                "To begin with, try config=projects/dpt/demo.yaml."
            )
        return config

    def _build_demjson_config(self, text: str | None) -> DictConfig:
        """The options of `--config_override`. demjson no longer builds, and YAML reads the same lax JSON."""
        values = parse_value(text.strip()) if text else {}
        if not isinstance(values, dict):
            raise UserError(f"--config_override needs a JSON object, not {text}")
        return OmegaConf.create(values)

    def _update_specific(self, config: DictConfig) -> DictConfig:
        """MMF's version fails without the optional `learning_rate`, and warns on every machine without a GPU."""
        require_supported("training.device", config.training.device)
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
