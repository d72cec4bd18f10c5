"""A run's learning curves: one JSON object on a line for each logged update and for each validation."""

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mmf_dpt.files.runs import CURVES


def add_point(folder: Path, update: int, metrics: Mapping[str, float]) -> None:
    """Append an update's metrics to the curves in a run's folder."""
    with (folder / CURVES).open("a") as file:
        file.write(json.dumps({"update": update, **metrics}) + "\n")


def read_curves(folder: Path) -> dict[str, dict[int, float]]:
    """Each metric by update. After a kill, a line may be cut short, and updates are made again."""
    path = folder / CURVES
    if not path.is_file():
        return {}
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for line in path.read_text().splitlines():
        with suppress(ValueError):
            point = json.loads(line)
            update = point.pop("update")
            for name, value in point.items():
                curves[name][update] = value
    return {name: dict(sorted(points.items())) for name, points in curves.items()}
