"""Config sections as dataclasses that reject a bad option by name."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError, suggest

Options = TypeVar("Options")


def parse_options(schema: type[Options], section: Mapping[str, Any], path: str) -> Options:
    """Fill the dataclass `schema` from the config section found at `path`.

    A schema checks its values in `__post_init__`, with messages that start with the field's name.
    """
    reject_unknown_keys(section, [field.name for field in fields(cast(Any, schema))], path)
    try:
        values = OmegaConf.to_container(section, resolve=True) if OmegaConf.is_config(section) else section
        return cast(Options, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values)))
    except OmegaConfBaseException as error:
        where = f"{path}.{error.full_key}" if error.full_key else path
        raise UserError(f"{where}: {str(error).splitlines()[0]}") from error
    except UserError as error:
        raise UserError(f"{path}.{error}") from error


def require_section(section: object, path: str) -> None:
    if not isinstance(section, Mapping):
        raise UserError(f"{path} must be a section of options, not {section!r}.")


def reject_unknown_keys(section: Mapping[Any, Any], known: Iterable[str], path: str) -> None:
    require_section(section, path)
    allowed = list(known)
    for key in section:
        if key not in allowed:
            raise UserError(f"Unknown config key '{path}.{key}'. {suggest(key, allowed)}")


def require_range(key: str, value: float | None, low: float, below: float = float("inf")) -> None:
    """Require `low <= value < below` of an option that is set."""
    if value is not None and not low <= value < below:
        upper = f" and below {below}" if below < float("inf") else ""
        raise UserError(f"{key} must be at least {low}{upper}, not {value}.")
