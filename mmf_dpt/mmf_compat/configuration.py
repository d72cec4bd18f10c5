"""MMF's configuration, on today's omegaconf, with the model and the dataset named in the YAML file."""

import os
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
import yaml
from mmf.common.registry import registry
from mmf.utils import configuration as upstream
from mmf.utils.general import get_mmf_root
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.cache import digest
from mmf_dpt.mmf_compat.checks import owners
from mmf_dpt.mmf_compat.overrides import apply_override, parse_value, split_overrides
from mmf_dpt.options import require_section
from mmf_dpt.shipped import SHIPPED_ROOT

DECIDING_SECTIONS = ("run_type", "model_config", "dataset_config", "optimizer", "scheduler", "training", "checkpoint")

# On these datasets of MMF's, any model gets our trainer unless its config names another.
QUESTION_DATASETS = ("vqa2", "vqa2_train_val", "vizwiz", "gqa")

_upstream_load_yaml = upstream.load_yaml
_open_files: list[Path] = []


def allow_empty_defaults() -> None:
    """MMF's YAML files write one as `${env:NAME,}`, which omegaconf still reads but warns of."""
    warnings.filterwarnings("ignore", "In the sequence `.*,` some elements are missing")


def load_yaml(file: str) -> DictConfig:
    """MMF's loader, which here also finds the shipped `projects/` and `configs/` from any folder.

    MMF calls this again for each include, with the path joined to the including file's folder.
    """
    path = Path(upstream.get_absolute_path(os.path.expanduser(file)))
    as_written = os.path.relpath(path, _open_files[-1].parent) if _open_files else file
    places = [path, SHIPPED_ROOT / as_written, Path(get_mmf_root(), file)]
    found = next((place.absolute() for place in places if place.is_file()), None)
    if found is None:
        shipped = ", ".join(str(p.relative_to(SHIPPED_ROOT)) for p in sorted(SHIPPED_ROOT.glob("projects/*/*.yaml")))
        raise UserError(f"There is no config file {file}. These come with mmf-dpt: {shipped}.")
    if any(found.samefile(other) for other in _open_files):
        raise UserError(f"{found} includes itself.")
    _open_files.append(found)
    try:
        return _upstream_load_yaml(str(found))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeDecodeError, AttributeError, TypeError) as error:
        raise UserError(f"{found} is not a UTF-8 YAML config: {error}") from error
    finally:
        _open_files.pop()


class Configuration(upstream.Configuration):
    """`overrides` holds what the command line set, as it was typed."""

    def __init__(self, args: Namespace | None = None, default_only: bool = False) -> None:
        """MMF's steps, in its order. Git main's version would also resolve, so that no option follows another."""
        self.args, self.overrides = args or Namespace(opts=[]), split_overrides(args.opts if args else [])
        self._register_resolvers()
        self._default_config = self.defaults()
        others = self._build_other_configs() if args and not default_only else {}
        self.config = self._apply_overrides(OmegaConf.merge(self._default_config, others))
        self._update_specific(self.config)
        self.upgrade(self.config)
        registry.register("config", self.config)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A spawned process needs the resolvers too."""
        self.__dict__.update(state)
        self._register_resolvers()

    @classmethod
    def of(cls, arguments: list[str]) -> "Configuration":
        return cls(Namespace(opts=arguments, config_override=None))

    def settings_key(self) -> str:
        """A digest of the options that decide a run's result."""
        config: Any = OmegaConf.to_container(self.get_config(), resolve=True)
        config["training"].pop("num_workers")
        return digest([config.get(key) for key in DECIDING_SECTIONS])

    def _register_resolvers(self) -> None:
        """omegaconf 2.1 dropped `env`. MMF's own method would also clear the resolvers of the user's code."""
        resolvers: dict[str, Any] = {
            "env": lambda name, default=None: os.environ.get(name, default),
            "device_count": lambda: max(1, torch.cuda.device_count()),
            "resolve_cache_dir": upstream.resolve_cache_dir,
            "resolve_dir": upstream.resolve_dir,
        }
        for name, resolver in resolvers.items():
            OmegaConf.register_resolver(name, resolver, replace=True)

    @staticmethod
    def defaults() -> Any:
        return OmegaConf.merge(load_yaml(upstream.get_default_config_path()), {"env": {"download_datasets": False}})

    def _build_opt_list(self, _: object) -> DictConfig:
        """The few options that decide which files are read. Missing keys are None, as they were in omegaconf 2.0."""
        early = {key: self.overrides.get(key) for key in ("config", "model", "datasets")}
        return OmegaConf.create({**early, "dataset": None, "env": {"user_dir": self.overrides.get("env.user_dir")}})

    def _build_user_config(self, opts: DictConfig) -> Any:
        config = OmegaConf.create(super()._build_user_config(opts))
        require_section(config.get("env", {}), "env")  # MMF looks into it before the files are merged.
        datasets = config.pop("dataset", None) or config.get("datasets")
        datasets = opts.datasets or (",".join(datasets) if OmegaConf.is_list(datasets) else datasets)
        config.model = opts.model = opts.model or config.get("model")
        config.datasets = opts.datasets = datasets and datasets.replace(" ", "")
        if not (opts.model and opts.datasets):
            raise UserError(
                "Name a model and a dataset, in the config file or as model=NAME dataset=NAME. "
                "To begin with, try config=projects/dpt/demo.yaml."
            )
        return config

    def _build_model_config(self, opts: DictConfig) -> Any:
        require_choice("model", opts.model, registry.mapping["model_name_mapping"])
        return super()._build_model_config(opts)

    def _build_dataset_config(self, opts: DictConfig) -> Any:
        for name in opts.datasets.split(","):
            require_choice("dataset", name, registry.mapping["builder_name_mapping"])
        config = super()._build_dataset_config(opts)
        if opts.datasets in QUESTION_DATASETS and opts.model != "dpt":
            return OmegaConf.merge(config, {"training": {"trainer": "dpt", "precision": "fp32"}})
        return config

    def _build_demjson_config(self, text: str | None) -> Any:
        """`--config_override`. demjson no longer builds, and YAML reads the same lax JSON."""
        values = parse_value(text.strip()) if text else {}
        if not isinstance(values, dict):
            raise UserError(f"--config_override needs a JSON object, not {text}")
        return OmegaConf.create(values)

    def _apply_overrides(self, config: Any) -> DictConfig:
        """A model or a dataset with `add_defaults` fills in more options, such as those of a backbone's type."""
        overrides = {key: text for key, text in self.overrides.items() if key not in ("model", "datasets")}
        for key, text in overrides.items():
            if key.endswith(".backbone.type"):
                apply_override(config, key, text)
        if config.get("model"):
            for owner in owners(config):
                if hasattr(owner, "add_defaults"):
                    owner.add_defaults(config)
        for key, text in overrides.items():
            apply_override(config, key, text)
        return config

    def _update_specific(self, config: DictConfig) -> DictConfig:
        """MMF fails without the optional `learning_rate`, and warns on every machine without a GPU."""
        for name, default in self._default_config.items():
            if OmegaConf.is_dict(default):
                require_section(config[name], name)
        if not torch.cuda.is_available():
            config.training.device = "cpu"
        if config.get("learning_rate") is not None:
            OmegaConf.update(config, "optimizer.params.lr", config.learning_rate)
        return config
