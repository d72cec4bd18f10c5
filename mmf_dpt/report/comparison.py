"""Runs on the questions that all of them answered, and their paired differences, pooled over seeds."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.data.questions.matching import answer_key, rule_of
from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import SWEEP_STAMP
from mmf_dpt.files.tables import Row
from mmf_dpt.options import leaves
from mmf_dpt.report.runs import Run
from mmf_dpt.report.statistics import compare
from mmf_dpt.scoring.intervals import Interval, widened_by_seeds

SEED_IN_A_NAME = re.compile(r"_seed\d+$")

# The options that say where a run is and what it shows. Runs that differ in any other are not pooled.
WITHOUT_EFFECT = (
    *(
        "config.",
        "run_type.",
        "sweep.",
        "env.",
        "distributed.",
        "device_id.",
        "start_rank.",
        "evaluation.",
        "trust_code.",
    ),
    *("checkpoint.resume.", "checkpoint.max_to_keep.", "checkpoint.save_git_details."),
    *("training.seed.", "training.num_workers.", "training.pin_memory.", "training.checkpoint_interval."),
    *("training.batch_photos.", "training.batch_tokens."),
    *("training.log_interval.", "training.experiment_name.", "training.tensorboard.", "training.wandb."),
)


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
        rule = rule_of(runs[0].dataset)
        scores = [[rule(row, run.answers[row["id"]]) for row in rows] for run in runs]
        return cls(runs, rows, np.array(scores))

    @property
    def images(self) -> list[str]:
        return [row["image_id"] for row in self.rows]


@dataclass(frozen=True)
class Pooled:
    """Runs that differ only in their seed, in percent. The intervals cover the images and, given several, the seeds."""

    name: str
    runs: list[str]
    accuracy: float
    interval: Interval | None
    std: float | None  # Of the runs' accuracies, if there are several.
    gain: float  # Over the first of those that are compared.
    gain_interval: Interval | None


def pool_seeds(answered: Answered) -> list[Pooled]:
    """Each setting's result, in the order of the runs. A question scores its mean over a setting's seeds."""
    groups = _by_setting(answered.runs)
    means = np.stack([answered.scores[members].mean(0) for members in groups])
    accuracies = [(100 * answered.scores[members].mean(1)).tolist() for members in groups]
    pooled = []
    for members, own, cell in zip(groups, accuracies, compare("all", means, answered.images).cells, strict=True):
        names = [answered.runs[index].name for index in members]
        interval = cell.interval and _within(widened_by_seeds(cell.accuracy, cell.interval, own), 0)
        gains = cell.gain_interval and _within(
            widened_by_seeds(cell.gain, cell.gain_interval, own, accuracies[0]), -100
        )
        std = stdev(own) if len(members) > 1 else None
        name = SEED_IN_A_NAME.sub("", names[0]) if std is not None else names[0]
        pooled.append(Pooled(name, names, cell.accuracy, interval, std, cell.gain, gains))
    return pooled


def _within(interval: Interval, least: float) -> Interval:
    return max(interval[0], least), min(interval[1], 100)


def _by_setting(runs: Sequence[Run]) -> list[list[int]]:
    """The indices of the runs that differ only in their seed. A seed counts once in a group."""
    groups: dict[tuple[str, int], list[int]] = {}
    repeats: Counter[tuple[str, object]] = Counter()
    for index, run in enumerate(runs):
        setting, seed = _setting(run), run.config["training"]["seed"]
        groups.setdefault((setting, repeats[setting, seed]), []).append(index)
        repeats[setting, seed] += 1
    return list(groups.values())


def _setting(run: Run) -> str:
    """All that decides a run's answers, but for its seed."""
    options = {key: value for key, value in leaves(run.config) if not f"{key}.".startswith(WITHOUT_EFFECT)}
    own_stages = str(Path(run.config["env"]["save_dir"], "stages"))  # Their folders' names depend on the seed.
    options = {key: value for key, value in options.items() if not str(value).startswith(own_stages)}
    data = run.dataset_options
    is_drawn_by_the_seed = data.get("shots") is not None or data.get("fraction", 1) < 1
    trained_on = None if is_drawn_by_the_seed else run.training_questions
    is_trained = "train" in run.config["run_type"]
    return json.dumps([options, is_trained, run.metrics["split"], trained_on], sort_keys=True, default=str)


def _identity(row: Row) -> tuple[str, str, str, str]:
    """An id alone may be a row's number, which is another question's in another table."""
    return row["id"], row["image_id"], row["question"], answer_key(row["answer"])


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
