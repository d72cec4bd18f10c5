"""The result of scoring a split: its two files, and its line in the closing table."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from mmf_dpt.console import show_table
from mmf_dpt.scoring.scores import Scores

CONFIG, METRICS, PREDICTIONS, SPLITS = "config.yaml", "metrics.json", "predictions.json", "splits"

# What only training leaves in a folder. A sweep may delete the weights.
TRAINING_FILES = ("*.ckpt", "*_final.pth", "curves.jsonl")


@dataclass(frozen=True)
class Result:
    """`metrics` are those that the config lists, and none for an unlabelled split. Accuracies are in percent."""

    split: str
    count: int
    predictions: Iterable[Mapping[str, Any]]
    metrics: Mapping[str, float | None]
    scores: Scores | None = None

    @property
    def unit(self) -> str:
        return self.scores.unit if self.scores else "questions"

    def write(self, folder: Path, config: str | None = None) -> None:
        """Write the predictions, the metrics of a labelled split, and any `config`."""
        folder.mkdir(parents=True, exist_ok=True)
        if config is not None:
            _write(folder / CONFIG, [config.rstrip()])
        _write(folder / PREDICTIONS, _json_list(self.predictions))
        if self.metrics:
            official = self.scores.as_json() if self.scores else {}
            summary = {"split": self.split, self.unit: self.count, **self.metrics, **official}
            _write(folder / METRICS, [json.dumps(summary, indent=2)])
        else:  # An earlier split's metrics would pass for these predictions'.
            (folder / METRICS).unlink(missing_ok=True)


def write_results(results: Sequence[Result], folder: Path, scoring_config: str | None) -> list[Path]:
    """Write each result to `splits/<split>` in `folder`, and the last one to its top too. Returns where to look.

    `scoring_config` is the config of a job that did not train. Such a job never replaces what a trained run has
    left, nor a score by predictions that have none: its results then go beside those, each with its config.
    """
    was_trained = any(path for pattern in TRAINING_FILES for path in folder.glob(pattern))
    loses_score = (folder / METRICS).is_file() and not results[-1].metrics
    is_record = loses_score or (was_trained and (folder / PREDICTIONS).is_file())
    if scoring_config is not None and is_record:
        places = [_free_place(folder, result.split) for result in results]
        for result, place in zip(results, places, strict=True):
            result.write(place, scoring_config)
        return places
    for result in results:
        place = folder / SPLITS / result.split
        (place / CONFIG).unlink(missing_ok=True)
        result.write(place)
    results[-1].write(folder, None if was_trained else scoring_config)
    return [folder]


def _free_place(folder: Path, split: str) -> Path:
    """The first of `splits/<split>`, `splits/<split>-2` and so on that is not the run's own, which has no config."""
    names = chain([split], (f"{split}-{number}" for number in count(2)))
    places = (folder / SPLITS / name for name in names)
    return next(place for place in places if not place.exists() or (place / CONFIG).is_file())


def _json_list(entries: Iterable[object]) -> Iterator[str]:
    yield "["
    yield from (", " * bool(number) + json.dumps(entry) for number, entry in enumerate(entries))
    yield "]"


def _write(path: Path, pieces: Iterable[str]) -> None:
    with (partial := path.with_suffix(".partial")).open("w") as file:
        file.writelines(pieces)
        file.write("\n")
    partial.replace(path)


def show_results(results: Sequence[Result]) -> None:
    rows = [
        [r.split, f"{r.count:,}", *("unavailable" if v is None else f"{v:.2f}" for v in r.metrics.values())]
        for r in results
    ]
    show_table("Results", ["split", results[0].unit, *results[0].metrics], rows)
