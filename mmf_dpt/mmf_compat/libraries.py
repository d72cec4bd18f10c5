"""Patches for what MMF expects of other libraries. They are in force before MMF is imported."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import torch
from omegaconf import DictConfig, ListConfig, OmegaConf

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


def _proxy_module(name: str, look_up: Callable[[str], object]) -> ModuleType:
    """A module whose public attributes come from `look_up`."""

    def get_public_attribute(attribute: str) -> object:
        if attribute.startswith("_"):  # The import system and `inspect` probe for these.
            raise AttributeError(attribute)
        return look_up(attribute)

    module = ModuleType(name)
    vars(module)["__getattr__"] = get_public_attribute
    return module


def restore_transformers_paths() -> None:
    """Put the model modules back where they were before transformers 4. An old path also gets the old behaviour."""
    for old_path, new_path in MOVED_MODULES.items():
        sys.modules[old_path] = _proxy_module(old_path, partial(getattr, import_module(new_path)))
    for name in old_bert.__all__:
        setattr(sys.modules["transformers.modeling_bert"], name, getattr(old_bert, name))


def allow_cuda_calls_without_a_gpu() -> None:
    """Make `.cuda()` do nothing in MMF's code, where it could only fail: VisualBERT and ViLBERT call it."""
    upstream_cuda = torch.Tensor.cuda

    def cuda(tensor: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return tensor if caller.startswith("mmf.") else upstream_cuda(tensor, *arguments, **options)

    if not torch.cuda.is_available():
        torch.Tensor.cuda = cuda  # type: ignore[assignment]


class LegacyAdamW(torch.optim.AdamW):
    """AdamW with transformers' old defaults: no weight decay, and a larger epsilon. torch's would change runs."""

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, *, eps: float = 1e-6, weight_decay: float = 0.0, **options: Any
    ) -> None:
        if not options.pop("correct_bias", True):
            raise UserError("The adam_w optimizer no longer has correct_bias=false.")
        super().__init__(params, lr, eps=eps, weight_decay=weight_decay, **options)


def restore_transformers_adamw() -> None:
    """Put back the class that MMF registers as `adam_w`, which transformers dropped."""
    vars(import_module("transformers.optimization")).setdefault("AdamW", LegacyAdamW)


def restore_omegaconf_helpers() -> None:
    """Put back `pretty`, which omegaconf 2.1 dropped. MMF writes a run's config.yaml with it."""
    for container in (DictConfig, ListConfig):
        container.pretty = lambda self, resolve=False: OmegaConf.to_yaml(self, resolve=resolve)  # type: ignore[union-attr]


@contextmanager
def placeholders_for_absent_packages() -> Iterator[None]:
    """Let MMF import packages that are not installed, and name the package when it first uses one.

    Only MMF's modules keep the placeholders, so no other library takes them for the real thing.
    """
    absent_packages = [package for package in OPTIONAL_PACKAGES if not find_spec(package)]
    names = [name for package in absent_packages for name in OPTIONAL_PACKAGES[package]]
    for name in names:
        sys.modules[name] = _proxy_module(name, partial(_raise_not_installed, name))
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
    loader_module = "torchvision.datasets.folder"
    if loader_module in names:  # MMF names this function as a default argument.
        vars(sys.modules[loader_module])["default_loader"] = partial(_raise_not_installed, loader_module)
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


def _raise_not_installed(module: str, *_: object) -> NoReturn:
    package = module.partition(".")[0]
    raise UserError(f"This part of MMF needs the package {package}, which is not installed.")
