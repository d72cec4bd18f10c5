"""Parts by name, with their defaults."""

import pytest

from mmf_dpt import UserError, extend
from mmf_dpt.backbones.registry import BACKBONES, parse_backbone
from mmf_dpt.registry import Registry
from tests.support import own_parts, tiny


def test_each_shipped_file_and_yaml_is_a_backbone():
    assert set(BACKBONES.built_in) == {*tiny.BACKBONES, "blip", "vlm"}


def test_defaults_come_from_a_file_and_may_read_the_environment(tmp_path, monkeypatch):
    (tmp_path / "part.yaml").write_text("size: 3\nplace: ${oc.env:PLACE,here}\nmore: {a: 1, b: 2}")
    monkeypatch.setenv("PLACE", "there")
    registry = Registry("part", {})
    registry.register("mine", tmp_path / "part.yaml")(int)
    options = {"size": 3, "place": "there", "more": {"a": 1, "b": 5}}
    assert registry.parse({"type": "mine", "more": {"b": 5}}, "part") == (int, options)
    with pytest.raises(UserError, match=r"'part\.sise'\. Did you mean 'size'"):
        registry.parse({"type": "mine", "sise": 4}, "part")


def test_a_backbones_dataclass_may_hold_defaults_too():
    assert parse_backbone({"type": "on_tower"}) == (own_parts.OnTower, own_parts.Options("", "", 16))


@pytest.mark.parametrize("name", ["vinvl", "on_tower"])
def test_a_name_is_not_taken_twice(name):
    with pytest.raises(UserError, match=f"backbone called '{name}' already"):
        extend.register_backbone(name)(type("Other", (), {}))
