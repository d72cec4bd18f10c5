"""The result of scoring a split: its files, and its line in the closing table."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf_dpt.console import show_table
from mmf_dpt.files.atomic import write_text
from mmf_dpt.files.runs import (
    CONFIG_FILE,
    CURVES,
    METRICS_FILE,
    PREDICTIONS_FILE,
    SCORED_FILE,
    SPLITS_FOLDER,
    WEIGHTS,
    files_in,
)
from mmf_dpt.scoring.scored import write_scored
from mmf_dpt.scoring.scores import Scores
from mmf_dpt.scoring.seen import Seen
from mmf_dpt.scoring.verdict import Verdict

# What only training leaves in a folder. A sweep may delete the weights.
TRAINING_FILES = (*WEIGHTS, CURVES)


@dataclass(frozen=True)
class Result:
    """The predictions for a split of `count` questions, and their scores.

    `metrics` are those that the config lists, and none for an unlabelled split. Accuracies are in percent.
    """

    split: str
    count: int
    predictions: Callable[[], Iterable[Mapping[str, Any]]]
    metrics: Mapping[str, float | None]
    scores: Scores | None = None
    made_from: Mapping[str, str | None] | None = None
    scored: Callable[[], Iterable[Mapping[str, Any]]] | None = None  # Gives the rows of scored.csv.
    seen: Seen | None = None
    verdict: Verdict | None = None

    @property
    def unit(self) -> str:
        """What `count` counts."""
        return self.scores.unit if self.scores else "questions"

    def write(self, folder: Path, config: str | None = None) -> None:
        """Write the predictions, the metrics and scored questions of a labelled split, and any `config`."""
        folder.mkdir(parents=True, exist_ok=True)
        if config is not None:
            write_text(folder / CONFIG_FILE, config)
        write_text(folder / PREDICTIONS_FILE, _stream_json_list(self.predictions()))
        if self.scored:
            write_scored(folder, self.scored)
        else:
            (folder / SCORED_FILE).unlink(missing_ok=True)
        if self.metrics:
            official_scores = self.scores.as_json() if self.scores else {}
            summary = {"split": self.split, self.unit: self.count, **self.metrics, **official_scores}
            if self.seen:
                summary |= self.seen.as_json()
            if self.verdict:
                summary |= self.verdict.as_json()
            if self.made_from:
                summary["made_from"] = self.made_from
            write_text(folder / METRICS_FILE, json.dumps(summary, indent=2) + "\n")
        else:  # An earlier split's metrics would pass for these predictions'.
            (folder / METRICS_FILE).unlink(missing_ok=True)


def write_results(results: Sequence[Result], folder: Path, scoring_config: str | None) -> list[Path]:
    """Write each result to `splits/<split>` in `folder`, and the last one to its top too. Returns where to look.

    `scoring_config` is the config of a job that did not train. Such a job never replaces what a trained run has
    left, nor a score by predictions that have none: its results then go beside those, each with its config.
    """
    last_result = results[-1]
    was_trained = bool(files_in(folder, TRAINING_FILES))
    would_replace_trained_results = was_trained and (folder / PREDICTIONS_FILE).is_file()
    would_lose_metrics = (folder / METRICS_FILE).is_file() and not last_result.metrics
    if scoring_config is not None and (would_replace_trained_results or would_lose_metrics):
        split_folders = [_free_split_folder(folder, result.split) for result in results]
        for result, split_folder in zip(results, split_folders, strict=True):
            result.write(split_folder, scoring_config)
        return split_folders

    for result in results:
        split_folder = folder / SPLITS_FOLDER / result.split
        (split_folder / CONFIG_FILE).unlink(missing_ok=True)
        result.write(split_folder)
    last_result.write(folder, config=None if was_trained else scoring_config)
    return [folder]


def _free_split_folder(folder: Path, split: str) -> Path:
    """The first of `splits/<split>`, `splits/<split>-2` and so on that is not the run's own, which has no config."""
    candidate = folder / SPLITS_FOLDER / split
    number = 1
    while candidate.exists() and not (candidate / CONFIG_FILE).is_file():
        number += 1
        candidate = folder / SPLITS_FOLDER / f"{split}-{number}"
    return candidate


def _stream_json_list(entries: Iterable[object]) -> Iterator[str]:
    """The text of a JSON list, one entry at a time."""
    yield "["
    separator = ""
    for entry in entries:
        yield separator + json.dumps(entry)
        separator = ", "
    yield "]\n"


def show_results(results: Sequence[Result]) -> None:
    """Print a table with a line for each result."""
    header = ["split", results[0].unit, *results[0].metrics]
    rows = []
    for result in results:
        values = ["unavailable" if value is None else f"{value:.2f}" for value in result.metrics.values()]
        rows.append([result.split, f"{result.count:,}", *values])
    notes = [f"{result.split}: {result.seen}" for result in results if result.seen]
    if verdict := results[-1].verdict:
        notes += verdict.lines()
    show_table("Results", header, rows, notes)
