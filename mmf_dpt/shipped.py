"""The YAML files that come with the package."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

_PACKAGE = Path(__file__).parent

# A wheel has configs/ and projects/ inside the package; a checkout has them beside it.
SHIPPED_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent


def default_config(name: str) -> str:
    return str(SHIPPED_ROOT / "configs" / f"{name}.yaml")


def with_defaults(name: str, section: Any) -> Any:
    """`section`, over the options in `configs/<name>.yaml`."""
    return OmegaConf.merge(OmegaConf.load(default_config(name)), section)
