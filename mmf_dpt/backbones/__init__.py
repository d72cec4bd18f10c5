"""The models that the methods run on, by the name that a config gives as `backbone.type`."""

from collections.abc import Mapping
from typing import Any

from mmf_dpt.backbones.ban import Ban
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.lxmert import Lxmert
from mmf_dpt.backbones.mac import Mac
from mmf_dpt.backbones.uniter import Uniter
from mmf_dpt.backbones.updn import UpDn
from mmf_dpt.backbones.vilt import Vilt
from mmf_dpt.backbones.vinvl import Vinvl
from mmf_dpt.errors import require_choice
from mmf_dpt.options import parse_options, require_section
from mmf_dpt.shipped import with_defaults

BACKBONES: dict[str, type[Backbone]] = {
    "vinvl": Vinvl,
    "uniter": Uniter,
    "vilt": Vilt,
    "lxmert": Lxmert,
    "updn": UpDn,
    "mac": Mac,
    "ban": Ban,
}


def complete_backbone(section: Mapping[str, Any], path: str) -> Any:
    """A `backbone` config section, with the defaults of its type."""
    require_section(section, path)
    require_choice(f"{path}.type", section.get("type"), BACKBONES)
    return with_defaults(f"backbones/{section['type']}", section)


def parse_backbone(section: Mapping[str, Any], path: str) -> tuple[type[Backbone], Any]:
    """The class that a `backbone` config section names, and its checked options."""
    values = dict(complete_backbone(section, path))
    backbone = BACKBONES[values.pop("type")]
    return backbone, parse_options(backbone.options_class, values, path)
