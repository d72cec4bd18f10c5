"""The models that the methods run on, by the name that a config gives as `backbone.type`."""

from collections.abc import Mapping
from typing import Any

from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.vinvl import Vinvl
from mmf_dpt.errors import require_choice
from mmf_dpt.options import parse_options

BACKBONES: dict[str, type[Backbone]] = {"vinvl": Vinvl}


def parse_backbone(section: Mapping[str, Any], path: str) -> tuple[type[Backbone], Any]:
    """The class that a `backbone` config section names, and its checked options."""
    values = dict(section)
    name = values.pop("type", None)
    require_choice(f"{path}.type", name, BACKBONES)
    return BACKBONES[name], parse_options(BACKBONES[name].options_class, values, path)
