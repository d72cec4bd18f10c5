"""The files behind each of our datasets, by the name that a config gives it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.easy_vqa import EasyVqa
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.datasets.vqa import Vqa2, VqaCp2
from mmf_dpt.data.datasets.zoo import ZooGqa, ZooVizWiz, ZooVqa2

FOLDERS: dict[str, Callable[..., DataSource]] = {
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
    """`section` holds the dataset's options."""
    if name not in FOLDERS:
        return EasyVqa()
    given = section["features"]
    places = given if isinstance(given, list) else [] if given is None else [given]
    root, *features = (Path(str(place)).expanduser() for place in (section["data_dir"] or ".", *places))
    return FOLDERS[name](root, features, section["detector"])
