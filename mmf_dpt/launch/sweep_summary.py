"""A sweep's results: a table of mean and spread, and the paper's figure 4."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from matplotlib.figure import Figure

from mmf_dpt.console import show_table


@dataclass(frozen=True)
class Cell:
    """The accuracy of one variant with one number of shots. Several seeds give a spread, and one its interval."""

    variant: str
    shots: int | None
    accuracies: list[float]
    mean: float
    std: float | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, variant: str, shots: int | None, metrics: Sequence[Mapping[str, Any]]) -> "Cell":
        values = [run["accuracy"] for run in metrics]
        spread = (stdev(values), None) if len(values) > 1 else (None, metrics[0].get("accuracy_interval"))
        return cls(variant, shots, values, mean(values), *spread)

    @property
    def errors(self) -> tuple[float, float]:
        """How far the spread reaches below and above the mean."""
        if self.interval:
            return max(self.mean - self.interval[0], 0), max(self.interval[1] - self.mean, 0)
        return self.std or 0, self.std or 0

    def __str__(self) -> str:
        if self.interval:
            return f"{self.mean:.2f} ({self.interval[0]:.1f} to {self.interval[1]:.1f})"
        return f"{self.mean:.2f}" + ("" if self.std is None else f" ± {self.std:.2f}")


def summarize(cells: Sequence[Cell], folder: Path) -> None:
    """Print the table, and write sweep.md, sweep.json and sweep.png."""
    rows: dict[str, list[Cell]] = {}
    for cell in cells:
        rows.setdefault(cell.variant, []).append(cell)
    shots = ["all" if cell.shots is None else str(cell.shots) for cell in rows[cells[0].variant]]
    seeds = len(cells[0].accuracies)
    spread = f"mean and standard deviation of {seeds} seeds" if seeds > 1 else "with its 95% interval"
    title = f"Accuracy in percent, {spread}"
    header = ["variant", *(["accuracy"] if shots == ["all"] else [f"{count} shots" for count in shots])]
    body = [[variant, *map(str, row)] for variant, row in rows.items()]
    show_table(title, header, body)
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
    (folder / "sweep.md").write_text("\n".join([f"{title}.", "", *lines, ""]), encoding="utf-8")
    (folder / "sweep.json").write_text(json.dumps(list(map(asdict, cells)), indent=2) + "\n")
    _plot(rows, shots, title).savefig(folder / "sweep.png", dpi=150)


def _plot(rows: Mapping[str, Sequence[Cell]], shots: Sequence[str], title: str) -> Figure:
    """A line for each variant over the shots; with only one number of shots, a point for each variant."""
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, fontsize="medium")
    axes.grid(alpha=0.3)
    for variant, row in rows.items():
        means, errors = [cell.mean for cell in row], list(zip(*(cell.errors for cell in row), strict=True))
        if len(shots) > 1:
            axes.errorbar(shots, means, yerr=errors, marker="o", capsize=3, label=variant)
        else:
            axes.errorbar(means, [variant], xerr=errors, marker="o", capsize=3)
    if len(shots) > 1:
        axes.set(xlabel="shots", ylabel="accuracy")
        axes.legend()
    else:
        axes.set(xlabel="accuracy")
        axes.invert_yaxis()
    return figure
