"""`key=value` on the command line."""

from ast import literal_eval
from collections.abc import Sequence
from typing import Any

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError, suggest

KEYWORDS = {"true": True, "false": False, "null": None, "Null": None, "NULL": None, "TRUE": True, "FALSE": False}


def split_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Read `key=value ...`, or MMF's older `key value ...`. Of a repeated key the last value wins."""
    if arguments and "=" not in arguments[0] and len(arguments) % 2 == 0:
        pairs = list(zip(arguments[::2], arguments[1::2], strict=True))
    elif bare := [argument for argument in arguments if "=" not in argument]:
        raise UserError(f"'{bare[0]}' is not of the form key=value. A config is named as config=FILE.")
    else:
        pairs = [(key, value) for key, _, value in (argument.partition("=") for argument in arguments)]
    return {"datasets" if key == "dataset" else key: value for key, value in pairs}


def parse_value(text: str) -> Any:
    """A Python literal, as in MMF; `true`, `false` or `null`; a YAML list or map; and else the text itself."""
    if text in KEYWORDS:
        return KEYWORDS[text]
    try:
        if text.startswith(("[", "{")):
            return _parse_items(yaml.load(text, yaml.BaseLoader))
        value = literal_eval(text)
    except (ValueError, SyntaxError, yaml.YAMLError):
        return text
    return list(value) if isinstance(value, tuple) else value


def _parse_items(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _parse_items(item) for key, item in tree.items()}
    return [_parse_items(item) for item in tree] if isinstance(tree, list) else parse_value(tree)


def apply_override(config: DictConfig, key: str, text: str) -> None:
    """Set an option that exists. Only a `params` section, which is passed on to a class, takes new keys."""
    node: Any = OmegaConf.to_container(config)
    parent = ""
    for part in key.replace("[", ".").replace("]", "").split("."):
        options = dict(enumerate(node)) if isinstance(node, list) else node if isinstance(node, dict) else {}
        known = {str(name): value for name, value in options.items()}
        if part not in known and not (parent == "params" and key.endswith(f".params.{part}")):
            raise UserError(f"Unknown config key '{key}'. {suggest(part, known) if known else ''}".strip())
        node, parent = known.get(part), part
    value = parse_value(text)
    if isinstance(value, int | float | list) and not isinstance(value, bool) and _holds_text(config, key):
        value = value if text.startswith("[") else text  # A folder may be called 2024.
    try:
        OmegaConf.update(config, key, value, merge=isinstance(value, dict))
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot set {key} to '{text}': {str(error).splitlines()[0]}") from error


def _holds_text(config: DictConfig | ListConfig, key: str) -> bool:
    return isinstance(OmegaConf.select(config, key, throw_on_resolution_failure=False), str)
