"""The data source of each dataset, by the name that a config gives it."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.easy_vqa import EasyVqa
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.datasets.vqa import Vqa2, VqaCp2
from mmf_dpt.data.datasets.zoo import ZooGqa, ZooVizWiz, ZooVqa2
from mmf_dpt.data.sheets.columns import Columns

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
    if name == "dpt_custom":
        return open_own_data(section)
    return FOLDERS[name](_as_path(section["data_dir"] or "."), _as_paths(section["features"]), section["detector"])


def open_own_data(section: Mapping[str, Any]) -> Custom:
    """`data_dir` may name the table itself. The configs that release 1 saved lack most of the options."""
    root = _as_path(section["data_dir"] or ".")
    tables = _as_paths(section.get("table"))
    if root.is_file():
        root, tables = root.parent, [Path(root.name)]
    return Custom(
        root,
        _as_paths(section.get("features")),
        section.get("detector"),
        tables=[root / table for table in tables],
        images=root / _as_path(section["images"]) if section.get("images") else None,
        columns=Columns.of(section.get("columns", {}), section.get("layout")),
    )


def open_saved_source(run_config: Mapping[str, Any]) -> DataSource:
    """The data of a finished run. If that has moved, it is where the dataset's environment variable says."""
    name = run_config["datasets"]
    section = run_config["dataset_config"][name]
    moved_to = os.environ.get(getattr(FOLDERS.get(name), "VARIABLE", ""))
    if moved_to and not _as_path(section["data_dir"]).exists():
        section = {**section, "data_dir": moved_to}
    return open_source(name, section)


def _as_paths(option: object) -> list[Path]:
    """A config's null, one path or list of paths, as a list."""
    if option is None:
        return []
    if isinstance(option, list):
        return [_as_path(item) for item in option]
    return [_as_path(option)]


def _as_path(option: object) -> Path:
    return Path(str(option)).expanduser()
