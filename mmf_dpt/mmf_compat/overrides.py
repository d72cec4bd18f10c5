"""Overrides: `key=value` on the command line."""

import re
from ast import literal_eval
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmf_dpt.errors import UserError, first_line, suggest
from mmf_dpt.options import leaves
from mmf_dpt.registry import type_of

KEYWORDS = {"true": True, "false": False, "null": None, "Null": None, "NULL": None, "TRUE": True, "FALSE": False}

# The endings of the keys that hold a component: its plain name, or a section {type: NAME, ...}.
COMPONENT_KEYS = (".mlm_head", ".itm_head", ".declarer", ".gap.prior")
# Any key may follow these.
OPEN_SECTIONS = ("sweep.grid.", "sweep.changes.", "training.wandb.")
# The defaults lack these. Any run may set the first ones, and the memory gets an error of its own.
ALWAYS_KNOWN = re.compile(r"(optimizer|scheduler)\.(type|params(\.\w+)?)|model_config\.dpt\.memory")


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


def is_option(config: DictConfig, key: str) -> bool:
    """Whether `config` has the option `key`. Only a `params` section, which is passed on to a class, takes new keys."""
    return bool(ALWAYS_KNOWN.fullmatch(key)) or key.startswith(OPEN_SECTIONS) or _first_unknown(config, key) is None


def unknown_key(config: DictConfig, key: str) -> UserError:
    """The error for a `key` that is no option."""
    name, siblings = _first_unknown(config, key) or (key, ())
    return UserError(f"Unknown config key '{key}'. {_hint(config, key, name, siblings)}".rstrip())


def add_override(targets: Sequence[DictConfig], whole: DictConfig, key: str, text: str) -> None:
    """Set an option in each of `targets`, as a file would. The `whole` config, which has the defaults, is changed."""
    value = parse_value(text)
    component_key = key.removesuffix(".type")
    is_component = component_key.endswith(COMPONENT_KEYS)
    # A folder may be called 2024, or 1,2.
    could_be_text = type(value) in (int, float, list) and not text.startswith("[")
    if could_be_text and (is_component or _holds_text(whole, key)):
        value = text
    try:
        if list_key := _list_around(whole, key):  # A list is not merged, so all of it is set.
            OmegaConf.update(whole, key, value, merge=isinstance(value, dict))
            key, value = list_key, OmegaConf.to_container(OmegaConf.select(whole, list_key))
        for target in targets:
            _spell_out_component(target, whole, key, value)
            OmegaConf.update(target, key, value, merge=isinstance(value, dict))
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot set {key} to '{text}': {first_line(error)}") from error


def _spell_out_component(target: DictConfig, whole: DictConfig, key: str, value: object) -> None:
    """Before an option of a component is set, write its plain name as the section {type: NAME} that it is short for."""
    component_key = key if isinstance(value, dict) and key.endswith(COMPONENT_KEYS) else key.rpartition(".")[0]
    if not component_key.endswith(COMPONENT_KEYS):
        return
    current = OmegaConf.select(target, component_key) or OmegaConf.select(whole, component_key)
    if current is not None and not OmegaConf.is_dict(OmegaConf.select(target, component_key)):
        OmegaConf.update(target, component_key, {"type": type_of(current)}, merge=False)


def _names(key: str) -> list[str]:
    return key.replace("[", ".").replace("]", "").split(".")


def _list_around(config: DictConfig, key: str) -> str | None:
    """The key of the list that `key` leads into, if it does."""
    names = _names(key)
    parents = [".".join(names[:place]) for place, name in enumerate(names) if name.isdigit()]
    return next((parent for parent in parents if OmegaConf.is_list(OmegaConf.select(config, parent))), None)


def _first_unknown(config: DictConfig, key: str) -> tuple[str, Collection[str]] | None:
    """The first part of `key` that `config` lacks, and the names that it has there."""
    component_key = key.removesuffix(".type")
    node: object = config
    parent = ""
    for name in _names(component_key if component_key.endswith(COMPONENT_KEYS) else key):
        children = _children(node)
        is_parameter = parent == "params" and key.endswith(f".params.{name}")
        if name not in children and not is_parameter:
            return name, children
        node = children.get(name)
        parent = name
    return None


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
    """A section's or a list's values by name, with interpolations as written."""
    if isinstance(node, DictConfig):
        return {str(name): child for name, child in node.items_ex(resolve=False)}
    if isinstance(node, ListConfig):
        items: Any = OmegaConf.to_container(node)
        return {
            str(index): OmegaConf.create(item) if isinstance(item, dict) else item for index, item in enumerate(items)
        }
    return {}


def _holds_text(config: DictConfig, key: str) -> bool:
    return isinstance(OmegaConf.select(config, key, throw_on_resolution_failure=False), str)
