"""The result of scoring a split, and its two files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    """`metrics` is empty for an unlabelled split. Accuracies are in percent."""

    split: str
    predictions: Sequence[Mapping[str, Any]]
    metrics: Mapping[str, float]

    def write(self, folder: Path, updates: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        _write_json(folder / "predictions.json", self.predictions)
        if self.metrics:
            summary = {"split": self.split, "questions": len(self.predictions), **self.metrics, "updates": updates}
            _write_json(folder / "metrics.json", summary, indent=2)
        else:  # Another split's metrics would pass for these predictions'.
            (folder / "metrics.json").unlink(missing_ok=True)


def _write_json(path: Path, content: object, indent: int | None = None) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=indent) + "\n")
    partial.replace(path)
