"""A sweep's results: a table of mean and spread, and the paper's figure 4."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from matplotlib.figure import Figure

from mmf_dpt.console import show_table
from mmf_dpt.files.atomic import atomic_file, write_text


@dataclass(frozen=True)
class Cell:
    """The accuracy of one variant with one number of shots. Several seeds give a `std`, and one seed an `interval`."""

    variant: str
    shots: int | None
    accuracies: list[float]
    mean: float
    std: float | None
    interval: tuple[float, float] | None
    runs: list[str]  # The names of their folders.

    @classmethod
    def of(cls, variant: str, shots: int | None, metrics: Mapping[str, Mapping[str, Any]]) -> "Cell":
        """The cell for the metrics of one run for each seed, by the run's name."""
        accuracies = [run["accuracy"] for run in metrics.values()]
        first, *others = metrics.values()
        std = stdev(accuracies) if others else None
        interval = None if others else first.get("accuracy_interval")
        return cls(variant, shots, accuracies, mean(accuracies), std, interval, list(metrics))

    @property
    def errors(self) -> tuple[float, float]:
        """How far the spread reaches below and above the mean."""
        if self.interval:
            low, high = self.interval
            return max(self.mean - low, 0), max(high - self.mean, 0)
        return self.std or 0, self.std or 0

    def __str__(self) -> str:
        if self.interval:
            low, high = self.interval
            return f"{self.mean:.2f} ({low:.1f} to {high:.1f})"
        if self.std is not None:
            return f"{self.mean:.2f} ± {self.std:.2f}"
        return f"{self.mean:.2f}"


def summarize(cells: Sequence[Cell], folder: Path) -> None:
    """Print the table, and write sweep.md, sweep.json and sweep.png."""
    rows: dict[str, list[Cell]] = {}
    for cell in cells:
        rows.setdefault(cell.variant, []).append(cell)
    shots = ["all" if cell.shots is None else str(cell.shots) for cell in rows[cells[0].variant]]
    seeds = len(cells[0].accuracies)
    spread = f"mean and standard deviation of {seeds} seeds" if seeds > 1 else "with its 95% interval"
    title = f"Accuracy in percent, {spread}"
    columns = ["accuracy"] if shots == ["all"] else [f"{count} shots" for count in shots]
    header = ["variant", *columns]
    body = [[variant, *(str(cell) for cell in row)] for variant, row in rows.items()]

    show_table(title, header, body)
    write_text(folder / "sweep.md", _markdown_table(title, header, body))
    records = [asdict(cell) for cell in cells]
    write_text(folder / "sweep.json", json.dumps(records, indent=2) + "\n")
    with atomic_file(folder / "sweep.png") as partial:
        _plot(rows, shots, title).savefig(partial, format="png", dpi=150)


def _markdown_table(title: str, header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    rule = ["---"] * len(header)
    lines = [f"| {' | '.join(row)} |\n" for row in (header, rule, *body)]
    return f"{title}.\n\n" + "".join(lines)


def _plot(rows: Mapping[str, Sequence[Cell]], shots: Sequence[str], title: str) -> Figure:
    """A line for each variant over the shots; with only one number of shots, a point for each variant."""
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, fontsize="medium")
    axes.grid(alpha=0.3)
    for variant, row in rows.items():
        means = [cell.mean for cell in row]
        below = [cell.errors[0] for cell in row]
        above = [cell.errors[1] for cell in row]
        if len(shots) > 1:
            axes.errorbar(shots, means, yerr=[below, above], marker="o", capsize=3, label=variant)
        else:
            axes.errorbar(means, [variant], xerr=[below, above], marker="o", capsize=3)
    if len(shots) > 1:
        axes.set(xlabel="shots", ylabel="accuracy")
        axes.legend()
    else:
        axes.set(xlabel="accuracy")
        axes.invert_yaxis()
    return figure
