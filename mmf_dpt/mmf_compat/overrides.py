"""Overrides: `key=value` on the command line."""

from ast import literal_eval
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError, suggest
from mmf_dpt.options import leaves

KEYWORDS = {"true": True, "false": False, "null": None, "Null": None, "NULL": None, "TRUE": True, "FALSE": False}

# The endings of the keys that hold a component: its plain name, or a section {type: NAME, ...}.
COMPONENT_KEYS = (".mlm_head", ".itm_head", ".declarer")
# Any key may follow these.
OPEN_SECTIONS = ("sweep.grid.",)


def split_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """The text for each key in `key=value ...`, or in MMF's older `key value ...`. A key's last value wins."""
    if arguments and "=" not in arguments[0] and len(arguments) % 2 == 0:
        pairs = list(zip(arguments[::2], arguments[1::2], strict=True))
    else:
        pairs = [_split_override(argument) for argument in arguments]
    return {"datasets" if key == "dataset" else key: text for key, text in pairs}


def _split_override(argument: str) -> tuple[str, str]:
    if "=" not in argument:
        raise UserError(f"'{argument}' is not of the form key=value. A config is named as config=FILE.")
    key, text = argument.split("=", 1)
    return key, text


def parse_value(text: str) -> Any:
    """A Python literal, as in MMF; `true`, `false` or `null`; a YAML list or map; and else the text itself."""
    if text in KEYWORDS:
        return KEYWORDS[text]
    try:
        if text.startswith(("[", "{")):
            return _parse_leaves(yaml.load(text, yaml.BaseLoader))
        value = literal_eval(text)
    except (ValueError, SyntaxError, yaml.YAMLError):
        return text
    return list(value) if isinstance(value, tuple) else value


def _parse_leaves(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _parse_leaves(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [_parse_leaves(item) for item in tree]
    return parse_value(tree)


def selects_defaults(config: DictConfig, key: str) -> bool:
    """Whether `key` names a backbone or a component, and so must be set before their defaults are added.

    A component that only comes with those defaults, such as a dataset's `processors.declarer`, is set after them.
    """
    if key.endswith(".backbone.type"):
        return True
    component_key = key.removesuffix(".type")
    if not component_key.endswith(COMPONENT_KEYS):
        return False
    try:
        _require_option(config, component_key)
    except UserError:
        return False
    return True


def apply_override(config: DictConfig, key: str, text: str) -> None:
    """Set an option that exists. Only a `params` section, which is passed on to a class, takes new keys."""
    value = parse_value(text)
    component_key = key.removesuffix(".type")
    is_component = component_key.endswith(COMPONENT_KEYS)
    current = _require_option(config, component_key if is_component else key)
    sets_section = key != component_key or isinstance(value, dict)
    if is_component and sets_section and not isinstance(current, dict):  # A plain name is short for {type: NAME}.
        OmegaConf.update(config, component_key, {"type": current})

    # A folder may be called 2024, or 1,2.
    could_be_text = type(value) in (int, float, list) and not text.startswith("[")
    if could_be_text and (is_component or _holds_text(config, key)):
        value = text
    try:
        OmegaConf.update(config, key, value, merge=isinstance(value, dict))
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot set {key} to '{text}': {str(error).splitlines()[0]}") from error


def _require_option(config: DictConfig, key: str) -> object:
    """The value at `key` as plain data, with its interpolations as written. An unknown key is a `UserError`."""
    node: object = dict(config.items_ex(resolve=False))
    parent = ""
    for name in key.replace("[", ".").replace("]", "").split("."):
        children = _children(node)
        is_parameter = parent == "params" and key.endswith(f".params.{name}")
        if name not in children and not is_parameter and not key.startswith(OPEN_SECTIONS):
            raise UserError(f"Unknown config key '{key}'. {_hint(config, key, name, children)}".rstrip())
        node = children.get(name)
        if OmegaConf.is_config(node):  # Only this section is converted: the whole config would take long.
            node = OmegaConf.to_container(node)
        parent = name
    return node


def _hint(config: DictConfig, key: str, name: str, siblings: Collection[str]) -> str:
    """What may be meant by `key`, whose part `name` is none of its `siblings`: one of those, or a key elsewhere."""
    options: Any = OmegaConf.to_container(config)
    keys = [other for other, _ in leaves(options) if not other.startswith("sweep.") and ".processors." not in other]
    last_name = key.rpartition(".")[2]
    elsewhere = [other for other in keys if other.rpartition(".")[2] == last_name]
    if siblings and get_close_matches(name, siblings, cutoff=0.75):
        return suggest(name, siblings)
    if not elsewhere:
        near_names = get_close_matches(last_name, {other.rpartition(".")[2] for other in keys}, n=1, cutoff=0.8)
        elsewhere = [other for other in keys if other.rpartition(".")[2] in near_names]
    if elsewhere:
        return f"Did you mean '{get_close_matches(key, elsewhere, n=1, cutoff=0)[0]}'?"
    return suggest(name, siblings) if siblings else ""


def _children(node: object) -> dict[str, object]:
    if isinstance(node, dict):
        return {str(name): child for name, child in node.items()}
    if isinstance(node, list):
        return {str(index): child for index, child in enumerate(node)}
    return {}


def _holds_text(config: DictConfig, key: str) -> bool:
    return isinstance(OmegaConf.select(config, key, throw_on_resolution_failure=False), str)
