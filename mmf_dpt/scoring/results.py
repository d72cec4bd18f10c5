"""The result of scoring a split: its two files, and its line in the closing table."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf_dpt.console import show_table
from mmf_dpt.scoring.scores import Scores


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

    def write(self, folder: Path) -> None:
        """Write to `folder`, and to `splits/<split>` in it, where scoring another split does not overwrite."""
        for place in (folder / "splits" / self.split, folder):
            place.mkdir(parents=True, exist_ok=True)
            _write(place / "predictions.json", _json_list(self.predictions))
            if self.metrics:
                official = self.scores.as_json() if self.scores else {}
                summary = {"split": self.split, self.unit: self.count, **self.metrics, **official}
                _write(place / "metrics.json", [json.dumps(summary, indent=2)])
            else:  # An earlier split's metrics would pass for these predictions'.
                (place / "metrics.json").unlink(missing_ok=True)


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
