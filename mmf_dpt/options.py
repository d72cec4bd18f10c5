"""Config sections as dataclasses that reject a bad option by name."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from math import inf
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError, first_line, suggest

Options = TypeVar("Options")

# By schema and by the values' repr. Merging is slow, and a run parses the same section many times.
_typed_configs: dict[tuple[type, str], object] = {}


def parse_options(schema: type[Options], section: Mapping[str, Any], path: str) -> Options:
    """The dataclass `schema`, filled from a config section. `path` is the section's key, for error messages.

    A schema checks its values in `__post_init__`, with messages that start with the field's name.
    """
    field_names = [field.name for field in fields(cast(Any, schema))]
    reject_unknown_keys(section, field_names, path)
    try:
        values = OmegaConf.to_container(section, resolve=True) if OmegaConf.is_config(section) else section
        return cast(Options, OmegaConf.to_object(_typed_config(schema, values)))
    except OmegaConfBaseException as error:
        key = f"{path}.{error.full_key}" if error.full_key else path
        raise UserError(f"{key}: {first_line(error)}") from error
    except UserError as error:
        raise UserError(f"{path}.{error}") from error


def _typed_config(schema: type, values: object) -> object:
    """`values` over the schema's defaults, converted to its types. The result is shared, and must not be changed."""
    key = (schema, repr(values))
    if key not in _typed_configs:
        _typed_configs[key] = OmegaConf.merge(OmegaConf.structured(schema), values)
    return _typed_configs[key]


def leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values in nested sections, by their dotted keys."""
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def require_section(section: object, path: str) -> None:
    """Require that the config's value at `path` is a mapping."""
    if not isinstance(section, Mapping):
        raise UserError(f"{path} must be a section of options, not {section!r}.")


def reject_unknown_keys(section: Mapping[Any, Any], known: Iterable[str], path: str) -> None:
    """Require that the config's value at `path` is a section with only `known` keys."""
    require_section(section, path)
    allowed = list(known)
    for key in section:
        if key not in allowed:
            raise UserError(f"Unknown config key '{path}.{key}'. {suggest(key, allowed)}")


def require_range(key: str, value: float | None, low: float, below: float = inf) -> None:
    """Require `low <= value < below` of an option that is set."""
    if value is not None and not low <= value < below:
        upper_bound = f" and below {below}" if below < inf else ""
        raise UserError(f"{key} must be at least {low}{upper_bound}, not {value}.")
