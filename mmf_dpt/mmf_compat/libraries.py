"""Fixes for what MMF expects of other libraries. They are in force before MMF is imported."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import omegaconf._utils
import omegaconf.base
import torch
from omegaconf import DictConfig, ListConfig, OmegaConf, grammar_parser
from omegaconf.base import Metadata

from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat import old_bert

MOVED_MODULES = {
    "transformers.modeling_bert": "transformers.models.bert.modeling_bert",
    "transformers.configuration_bert": "transformers.models.bert.configuration_bert",
    "transformers.modeling_auto": "transformers.models.auto.modeling_auto",
    "transformers.configuration_auto": "transformers.models.auto.configuration_auto",
    "transformers.tokenization_auto": "transformers.models.auto.tokenization_auto",
}

# Packages that MMF imports for features that DPT does not use, with the modules that it names.
OPTIONAL_PACKAGES = {
    "demjson": ["demjson"],
    "torchtext": ["torchtext", "torchtext.vocab"],
    "torchvision": ["torchvision", "torchvision.transforms", "torchvision.datasets", "torchvision.datasets.folder"],
}


def _module(name: str, look_up: Callable[[str], Any]) -> ModuleType:
    def public(attribute: str) -> Any:
        if attribute.startswith("_"):  # The import system and `inspect` probe for these.
            raise AttributeError(attribute)
        return look_up(attribute)

    module = ModuleType(name)
    vars(module)["__getattr__"] = public
    return module


def restore_transformers_paths() -> None:
    """transformers 4 moved its model modules. Code that names an old path also gets the old behaviour."""
    for old, new in MOVED_MODULES.items():
        sys.modules[old] = _module(old, partial(getattr, import_module(new)))
    vars(sys.modules["transformers.modeling_bert"]).update({name: vars(old_bert)[name] for name in old_bert.__all__})


def allow_cuda_calls_without_a_gpu() -> None:
    """VisualBERT and ViLBERT call `.cuda()` on tensors that they make. Where that could only fail, it does nothing."""
    if not torch.cuda.is_available():
        torch.Tensor.cuda = lambda self, *_, **__: self  # type: ignore[method-assign]


class LegacyAdamW(torch.optim.AdamW):
    """transformers' AdamW had no weight decay and a larger epsilon by default; torch's defaults would change runs."""

    def __init__(
        self, params: Any, lr: float = 1e-3, *, eps: float = 1e-6, weight_decay: float = 0.0, **rest: Any
    ) -> None:
        if not rest.pop("correct_bias", True):
            raise UserError("The adam_w optimizer no longer has correct_bias=false.")
        super().__init__(params, lr, eps=eps, weight_decay=weight_decay, **rest)


def restore_transformers_adamw() -> None:
    """transformers dropped the class that MMF registers as `adam_w`."""
    vars(import_module("transformers.optimization")).setdefault("AdamW", LegacyAdamW)


def restore_omegaconf_helpers() -> None:
    """omegaconf 2.1 dropped `pretty`, with which MMF writes a run's config.yaml."""
    for container in (DictConfig, ListConfig):
        container.pretty = lambda self, resolve=False: OmegaConf.to_yaml(self, resolve=resolve)  # type: ignore[union-attr]


def speed_up_omegaconf() -> None:
    """Make omegaconf parse each interpolation's text only once, and copy its nodes faster. No result changes.

    It parses on every access and copies on every merge, which together take half the time of building a config.
    """
    parse_once = lru_cache(maxsize=1024)(grammar_parser.parse)
    for module in (omegaconf.base, omegaconf._utils):
        vars(module)["parse"] = parse_once
    Metadata.__deepcopy__ = _copy_metadata  # type: ignore[attr-defined]


def _copy_metadata(metadata: Metadata, memo: dict[int, object]) -> Metadata:
    """A deep copy of a config node's metadata. Only its dictionaries are mutable, and they are mostly empty."""
    duplicate = object.__new__(type(metadata))
    attributes = vars(duplicate)
    attributes.update(vars(metadata))
    for name, value in attributes.items():
        if isinstance(value, dict):
            attributes[name] = deepcopy(value, memo) if value else value.copy()
    return duplicate


@contextmanager
def placeholders_for_absent_packages() -> Iterator[None]:
    """Let MMF import packages that are not installed, and name the package when it first uses one.

    Only MMF's modules keep the placeholders, so no other library takes them for the real thing.
    """
    names = [name for package, modules in OPTIONAL_PACKAGES.items() if not find_spec(package) for name in modules]
    for name in names:
        parent, _, child = name.rpartition(".")
        sys.modules[name] = _module(name, partial(_refuse, name))
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
    if (folder := "torchvision.datasets.folder") in names:  # MMF names this function as a default argument.
        vars(sys.modules[folder])["default_loader"] = partial(_refuse, folder)
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


def _refuse(module: str, *_: object) -> NoReturn:
    raise UserError(f"This part of MMF needs the package {module.partition('.')[0]}, which is not installed.")
