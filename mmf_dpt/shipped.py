"""The YAML files that come with the package."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

_PACKAGE = Path(__file__).parent

# A wheel has configs/ and projects/ inside the package; a checkout has them beside it.
SHIPPED_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent


def default_config_path(name: str) -> str:
    """The path of `configs/<name>.yaml`."""
    return str(SHIPPED_ROOT / "configs" / f"{name}.yaml")


def with_defaults(name: str, section: Mapping[Any, Any]) -> DictConfig:
    """A new config: `section`, merged over the options in `configs/<name>.yaml`."""
    text = Path(default_config_path(name)).read_text(encoding="utf-8")
    return cast(DictConfig, OmegaConf.merge(_parse_yaml(text), section))


@cache
def _parse_yaml(text: str) -> DictConfig:
    return cast(DictConfig, OmegaConf.create(text))
