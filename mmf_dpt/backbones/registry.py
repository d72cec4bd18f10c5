"""Backbones by the name that a config gives as `backbone.type`.

The built-in `NAME` is the module `backbones/NAME.py` with the defaults in `configs/backbones/NAME.yaml`.
"""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.options import parse_options, require_section
from mmf_dpt.registry import Registry
from mmf_dpt.shipped import SHIPPED_ROOT


def _built_in() -> dict[str, str]:
    names = sorted(path.stem for path in SHIPPED_ROOT.glob("configs/backbones/*.yaml"))
    return {name: f"{__package__}.{name}" for name in names if Path(__file__).with_name(f"{name}.py").is_file()}


BACKBONES: Registry[Backbone] = Registry("backbone", _built_in())

register_backbone = BACKBONES.register


def complete_backbone(section: Mapping[str, Any], path: str) -> dict[str, Any]:
    """A `backbone` config section with the defaults of its type: those it was registered with, then its class's."""
    require_section(section, path)
    completed = BACKBONES.with_defaults(section, path)
    for field in fields(BACKBONES[completed["type"]].options_class):
        if field.default is not MISSING:
            completed.setdefault(field.name, field.default)
    return completed


def parse_backbone(section: Mapping[str, Any], path: str = "backbone") -> tuple[type[Backbone], Any]:
    """The class that a `backbone` config section names, and its checked options."""
    values = complete_backbone(section, path)
    backbone_class = BACKBONES[values.pop("type")]
    return backbone_class, parse_options(backbone_class.options_class, values, path)


def load_tower(section: Mapping[str, Any], path: str = "backbone") -> ImageTower | None:
    """The image tower of the backbone that a config section describes, if it has one."""
    backbone_class, options = parse_backbone(section, path)
    return backbone_class.load_tower(options)


def load_backbone(section: Mapping[str, Any], feature_size: int) -> Backbone:
    """The backbone that a config section describes, with its pretrained weights."""
    backbone_class, options = parse_backbone(section)
    return backbone_class.load(options, backbone_class.load_processor(options), feature_size)
