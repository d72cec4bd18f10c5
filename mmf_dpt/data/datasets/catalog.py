"""The data source of each dataset, by the name that a config gives it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.easy_vqa import EasyVqa
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.datasets.vqa import Vqa2, VqaCp2
from mmf_dpt.data.datasets.zoo import ZooGqa, ZooVizWiz, ZooVqa2

FOLDERS: dict[str, Callable[[Path, Sequence[Path], str | None], DataSource]] = {
    "dpt_custom": Custom,
    "dpt_gqa": Gqa,
    "dpt_vqa2": Vqa2,
    "dpt_vqacp2": VqaCp2,
    "dpt_zoo_gqa": ZooGqa,
    "dpt_zoo_vizwiz": ZooVizWiz,
    "dpt_zoo_vqa2": ZooVqa2,
}
DATASETS = (*FOLDERS, "dpt_easy_vqa")


def open_source(name: str, section: Mapping[str, Any]) -> DataSource:
    """The data source of the dataset `name`. `section` holds the dataset's options."""
    if name not in FOLDERS:
        return EasyVqa()
    features = _as_paths(section["features"])
    root = _as_path(section["data_dir"] or ".")
    if name == "dpt_custom":  # The configs that release 1 saved lack the option.
        return Custom(root, features, section["detector"], section.get("stable_split", False))
    return FOLDERS[name](root, features, section["detector"])


def _as_paths(option: object) -> list[Path]:
    """A config's null, one path or list of paths, as a list."""
    if option is None:
        return []
    if isinstance(option, list):
        return [_as_path(item) for item in option]
    return [_as_path(option)]


def _as_path(option: object) -> Path:
    return Path(str(option)).expanduser()
