"""The result of scoring a split: its two files, and its line in the closing table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf_dpt.console import show_table
from mmf_dpt.scoring.scores import Scores


@dataclass(frozen=True)
class Result:
    """`metrics` are those that the config lists, and none for an unlabelled split. Accuracies are in percent."""

    split: str
    predictions: Sequence[Mapping[str, Any]]
    metrics: Mapping[str, float | None]
    scores: Scores | None = None

    @property
    def unit(self) -> str:
        return self.scores.unit if self.scores else "questions"

    def write(self, folder: Path) -> None:
        """Write to `folder`, and to `splits/<split>` in it, where scoring another split does not overwrite."""
        for place in (folder / "splits" / self.split, folder):
            place.mkdir(parents=True, exist_ok=True)
            _write_json(place / "predictions.json", self.predictions)
            if self.metrics:
                official = self.scores.as_json() if self.scores else {}
                summary = {"split": self.split, self.unit: len(self.predictions), **self.metrics, **official}
                _write_json(place / "metrics.json", summary, indent=2)
            else:  # An earlier split's metrics would pass for these predictions'.
                (place / "metrics.json").unlink(missing_ok=True)


def _write_json(path: Path, content: object, indent: int | None = None) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=indent) + "\n")
    partial.replace(path)


def show_results(results: Sequence[Result]) -> None:
    rows = [
        [r.split, f"{len(r.predictions):,}", *("unavailable" if v is None else f"{v:.2f}" for v in r.metrics.values())]
        for r in results
    ]
    show_table("Results", ["split", results[0].unit, *results[0].metrics], rows)
