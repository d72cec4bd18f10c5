"""Registries of the parts that a config names: backbones, heads, declarers, scores and priors. They need no MMF."""

from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

from omegaconf import OmegaConf

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.options import reject_unknown_keys, require_section

Part = TypeVar("Part")
PartClass = TypeVar("PartClass", bound=type)

# A part's default options, or the YAML file that holds them.
Defaults = Mapping[str, Any] | str | PathLike[str]

# How a config names a part: `name`, or `{type: name, option: value}`.
Choice = str | Mapping[str, Any]


def type_of(choice: Choice) -> str:
    """The name of the part that `choice` asks for."""
    return choice if isinstance(choice, str) else str(choice.get("type"))


class Registry(Generic[Part]):
    """The classes of one `kind` of part by name, each with its default options.

    `built_in` maps names to the modules that register them, which are imported on first use. No part may take a
    `reserved` name.
    """

    def __init__(self, kind: str, built_in: Mapping[str, str], reserved: Collection[str] = ()) -> None:
        self.kind = kind
        self.built_in = built_in
        self.reserved = reserved
        self._classes: dict[str, type[Part]] = {}
        self._defaults: dict[str, Mapping[str, Any]] = {}
        self.default_files: dict[str, Path] = {}  # For the parts whose defaults are in a file.

    def register(self, name: str, defaults: Defaults | None = None) -> Callable[[PartClass], PartClass]:
        """A class decorator. The keys of `defaults` are the options that a config may set."""

        def add(cls: PartClass) -> PartClass:
            is_reserved = name in self.reserved or self.built_in.get(name, cls.__module__) != cls.__module__
            is_taken = self._classes.get(name, cls).__name__ != cls.__name__
            if is_reserved or is_taken:
                raise UserError(f"There is a {self.kind} called '{name}' already. Register yours under another name.")
            self._defaults[name] = _read_defaults(defaults)
            self._classes[name] = cls
            if isinstance(defaults, str | PathLike):
                self.default_files[name] = Path(defaults).resolve()
            return cls

        return add

    def __iter__(self) -> Iterator[str]:
        return iter({**self.built_in, **self._classes})

    def __getitem__(self, name: str) -> type[Part]:
        require_choice(f"The {self.kind}", name, self)
        if name not in self._classes:
            import_module(self.built_in[name])
        return self._classes[name]

    def with_defaults(self, choice: Choice, path: str) -> dict[str, Any]:
        """`choice`, found at `path` in a config, as a section that has every option. Interpolations stay."""
        if isinstance(choice, str):
            require_choice(path, choice, self)
            choice = {"type": choice}
        require_section(choice, path)
        require_choice(f"{path}.type", choice.get("type"), self)
        self[choice["type"]]
        section: Any = OmegaConf.to_container(choice) if OmegaConf.is_config(choice) else choice
        return _merge(self._defaults[choice["type"]], section)

    def parse(self, choice: Choice, path: str) -> tuple[type[Part], dict[str, Any]]:
        """The class that `choice` names, and its options as keyword arguments."""
        options = self.with_defaults(choice, path)
        name = options.pop("type")
        reject_unknown_keys(options, self._defaults[name], path)
        resolved: Any = OmegaConf.to_container(OmegaConf.create(options), resolve=True)
        return self[name], resolved


def _read_defaults(defaults: Defaults | None) -> Mapping[str, Any]:
    if defaults is None or isinstance(defaults, Mapping):
        return dict(defaults or {})
    content: Any = OmegaConf.to_container(OmegaConf.load(str(defaults)))
    require_section(content, str(defaults))
    return content


def _merge(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = deepcopy(dict(defaults))
    for key, value in given.items():
        is_section = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge(merged[key], value) if is_section else value
    return merged
