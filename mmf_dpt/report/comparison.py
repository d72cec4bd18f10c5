"""Runs on the questions that all of them answered, and their paired differences, pooled over seeds."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import SWEEP_STAMP
from mmf_dpt.files.tables import Row
from mmf_dpt.report.runs import Run
from mmf_dpt.report.statistics import compare
from mmf_dpt.scoring.intervals import Interval
from mmf_dpt.scoring.tables import row_soft_score

SEED_IN_A_NAME = re.compile(r"_seed\d+$")


@dataclass(frozen=True)
class Answered:
    """The `rows` that all `runs` answered, and their `scores` [runs, questions]."""

    runs: list[Run]
    rows: list[Row]
    scores: NDArray[np.float64]

    @classmethod
    def of(cls, folders: Sequence[Path]) -> "Answered":
        """A sweep's folder stands for its runs."""
        runs = _named_runs([run for folder in folders for run in _runs_in(folder)])
        questions = [run.questions() for run in runs]
        in_all = set.intersection(*({_identity(row) for row in own} for own in questions))
        rows = [row for row in questions[0] if _identity(row) in in_all]
        if not rows or len({run.dataset for run in runs}) > 1:
            raise UserError("The runs have no questions in common, so they cannot be compared.")
        scores = [[row_soft_score(row, run.answers[row["id"]]) for row in rows] for run in runs]
        return cls(runs, rows, np.array(scores))

    @property
    def images(self) -> list[str]:
        return [row["image_id"] for row in self.rows]


@dataclass(frozen=True)
class Pooled:
    """Runs that differ only in their seed, in percent. Each question scores its mean over them."""

    name: str
    runs: list[str]
    accuracy: float
    interval: Interval | None
    std: float | None  # Of the runs' accuracies, if there are several.
    gain: float  # Over the first of those that are compared.
    gain_interval: Interval | None


def pool_seeds(answered: Answered) -> list[Pooled]:
    """Each setting's result, in the order of the runs."""
    groups: dict[tuple[str, int], list[int]] = {}
    seen: list[tuple[str, object]] = []
    for index, run in enumerate(answered.runs):
        setting, seed = _setting(run), run.config["training"]["seed"]
        groups.setdefault((setting, seen.count((setting, seed))), []).append(index)  # A seed counts once in a group.
        seen.append((setting, seed))
    means = np.stack([answered.scores[members].mean(0) for members in groups.values()])
    pooled = []
    for members, cell in zip(groups.values(), compare("all", means, answered.images).cells, strict=True):
        names = [answered.runs[index].name for index in members]
        accuracies = (100 * answered.scores[members].mean(1)).tolist()
        std = stdev(accuracies) if len(members) > 1 else None
        name = SEED_IN_A_NAME.sub("", names[0]) if std is not None else names[0]
        pooled.append(Pooled(name, names, cell.accuracy, cell.interval, std, cell.gain, cell.gain_interval))
    return pooled


def _setting(run: Run) -> str:
    """Equal for runs that differ only in their seed."""
    if (run.folder / SWEEP_STAMP).is_file():
        return SEED_IN_A_NAME.sub("", str(run.folder))
    sections = {name: run.config.get(name) for name in ("model_config", "dataset_config", "optimizer", "scheduler")}
    training = {**run.config["training"], "seed": None}
    return json.dumps([sections, training, run.config["checkpoint"]["resume_file"]], sort_keys=True, default=str)


def _identity(row: Row) -> tuple[str, str, str, str]:
    """An id alone may be a row's number, which is another question's in another table."""
    return row["id"], row["image_id"], row["question"], row["answer"].casefold()


def _runs_in(folder: Path) -> list[Path]:
    """The finished runs of a sweep, in its own order; or else the folder itself."""
    finished = sorted(stamp.parent for stamp in folder.glob(f"*/{SWEEP_STAMP}"))
    summary = folder / "sweep.json"
    cells = json.loads(summary.read_bytes()) if summary.is_file() else []
    listed = [folder / name for cell in cells for name in cell.get("runs", ())]
    return [run for run in listed if run in finished] or finished or [folder]


def _named_runs(folders: Sequence[Path]) -> list[Run]:
    """Each run once, named by as much of its path as tells it from the others."""
    distinct = list(dict.fromkeys(folder.resolve() for folder in folders))
    common = os.path.commonpath([folder.parent for folder in distinct])
    return [Run(os.path.relpath(folder, common), folder) for folder in distinct]
