"""Reading config files. A file is parsed again only when it, or a file that it includes, has changed."""

import io
import os
import pickle
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

import yaml
from mmf.utils import configuration as upstream
from mmf.utils.general import get_mmf_root
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.layers import Layer
from mmf_dpt.shipped import SHIPPED_ROOT

SHIPPED_FOLDERS = (SHIPPED_ROOT / "configs", SHIPPED_ROOT / "projects")


@dataclass
class _ConfigFile:
    """A file as it was when it was read."""

    path: Path
    content: bytes
    includes: dict[str, "_ConfigFile"] = field(default_factory=dict)  # By the path that MMF asked for.
    pickled_config: bytes = b""  # With the includes merged in. Unpickling makes a copy faster than deepcopy does.

    def layers(self) -> list[Layer]:
        """What its includes set, and then what it sets itself."""
        included = [layer for include in self.includes.values() for layer in include.layers()]
        return [*included, self.own_layer]

    @cached_property
    def own_layer(self) -> Layer:
        is_shipped = any(self.path.resolve().is_relative_to(folder.resolve()) for folder in SHIPPED_FOLDERS)
        return Layer.of(cast(DictConfig, OmegaConf.load(io.BytesIO(self.content))), is_shipped)

    def is_unchanged(self) -> bool:
        """Whether reading it now would find the same files, with the same bytes."""
        if self.path.read_bytes() != self.content:
            return False
        return all(
            _find_file(name, self.path) == include.path and include.is_unchanged()
            for name, include in self.includes.items()
        )


_upstream_load_yaml = upstream.load_yaml
_parsed_files: dict[Path, _ConfigFile] = {}
_open_files: list[_ConfigFile] = []  # Each includes the next.


def load_yaml(file: str) -> DictConfig:
    """A file's config, by MMF's loader, which here also finds the shipped `projects/` and `configs/` from any folder.

    MMF calls this again for each include, with the path joined to the including file's folder.
    """
    return pickle.loads(_read(file).pickled_config)


def layers_of(file: str) -> list[Layer]:
    """What a file and each of its includes set, in the order in which they are merged."""
    return _read(file).layers()


def _read(file: str) -> _ConfigFile:
    including = _open_files[-1] if _open_files else None
    path = _find_file(file, including.path if including else None)
    if path is None:
        projects = sorted(SHIPPED_ROOT.glob("projects/*/*.yaml"))
        shipped = ", ".join(str(project.relative_to(SHIPPED_ROOT)) for project in projects)
        raise UserError(f"There is no config file {file}. These come with mmf-dpt: {shipped}.")
    if any(path.samefile(open_file.path) for open_file in _open_files):
        raise UserError(f"{path} includes itself.")
    try:
        if path not in _parsed_files or not _parsed_files[path].is_unchanged():
            _parsed_files[path] = _parse_file(path)
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeDecodeError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is not a UTF-8 YAML config: {error}") from error
    if including:
        including.includes[file] = _parsed_files[path]
    return _parsed_files[path]


def _find_file(file: str, including_path: Path | None) -> Path | None:
    path = Path(upstream.get_absolute_path(os.path.expanduser(file)))
    as_written = os.path.relpath(path, including_path.parent) if including_path else file
    for candidate in (path, SHIPPED_ROOT / as_written, Path(get_mmf_root(), file)):
        if candidate.is_file():
            # MMF would drop a ".." with the name before it, though that may be a link, as git main's projects/ is.
            return candidate.resolve() if ".." in candidate.parts else candidate.absolute()
    return None


def _parse_file(path: Path) -> _ConfigFile:
    config_file = _ConfigFile(path, path.read_bytes())
    _open_files.append(config_file)
    try:
        config_file.pickled_config = pickle.dumps(_upstream_load_yaml(str(path)))
    finally:
        _open_files.pop()
    return config_file
