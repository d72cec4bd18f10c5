"""The charts of a report and of `ask --plot`. Dollar signs in users' text are not mathematics here."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill, shorten
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mmf_dpt.answering.explanations import LEGEND, Explanation
from mmf_dpt.errors import UserError
from mmf_dpt.files.atomic import atomic_file
from mmf_dpt.model.answers import Candidate, OwnScoredCandidate
from mmf_dpt.report.statistics import Breakdown

STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "svg.fonttype": "none"}
Points = Mapping[int, float]


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


@rc_context(STYLE)
def curves(title: str, runs: Mapping[str, Points]) -> bytes:
    """An SVG with each run's values by update."""
    figure = Figure((5.4, 3.2), layout="constrained")
    axes = figure.subplots()
    lines = {}
    for number, (name, points) in enumerate(runs.items()):
        if points:
            marker = "." if len(points) < 30 else ""
            [lines[name]] = axes.plot(list(points), list(points.values()), f"C{number}", marker=marker)
    axes.legend(lines.values(), lines, frameon=False)
    axes.set(xlabel="update", title=title)
    return _svg(figure)


@rc_context(STYLE)
def coverage(runs: Mapping[str, NDArray[np.float64] | None]) -> bytes:
    """An SVG with the accuracy of each run's surest answers, by their share of all. The first few say too little."""
    figure = Figure((5.4, 3.2), layout="constrained")
    axes = figure.subplots()
    lines = {}
    for number, (name, accuracies) in enumerate(runs.items()):
        if accuracies is not None:
            counts = np.unique(np.linspace(max(len(accuracies) / 20, 1), len(accuracies), 200).round().astype(int))
            [lines[name]] = axes.plot(100 * counts / len(accuracies), accuracies[counts - 1], f"C{number}")
    axes.legend(lines.values(), lines, frameon=False)
    axes.set(xlabel="coverage: the surest answers, %", ylabel="their accuracy, %", xlim=(0, 100))
    return _svg(figure)


@rc_context(STYLE)
def bars(breakdown: Breakdown, names: Sequence[str]) -> bytes:
    """An SVG with the accuracy of the runs `names` in each group, and its interval."""
    figure = Figure((9, 2.8), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(names)
    handles: list[Any] = []
    for number in range(len(names)):
        cells = [group.cells[number] for group in breakdown.groups]
        places = [place + (number + 0.5) * width - 0.4 for place in range(len(cells))]
        handles.append(axes.bar(places, [cell.accuracy for cell in cells], width))
        for place, cell in zip(places, cells, strict=True):
            if cell.interval:
                axes.vlines(place, *cell.interval, color="#222", linewidth=1)
    axes.set_xticks(range(len(breakdown.groups)), [group.name[:16] for group in breakdown.groups])
    axes.set(ylabel="accuracy, %")
    figure.legend(handles, names, frameon=False, loc="outside right upper")
    return _svg(figure)


@rc_context(STYLE)
def plot_explanation(explanation: Explanation, path: Path) -> None:
    """Write the pictures, three to a row, with the candidates' scores beside them."""
    pictures = explanation.pictures
    rows = 2 if len(pictures) > 3 else 1
    figure = Figure((12, 3.2 * rows + 0.6), layout="constrained")
    grid = figure.add_gridspec(rows, min(len(pictures), 3) + 1)
    for number, (caption, picture) in enumerate(pictures.items()):
        axes = figure.add_subplot(grid[divmod(number, 3)])
        axes.imshow(picture)
        axes.set_title(caption)
        axes.axis("off")
    answer = explanation.answer
    _plot_scores(figure.add_subplot(grid[0, -1]), answer.candidates[::-1])
    lines = [answer.question, f"{answer.declaration or ''}  \N{RIGHTWARDS ARROW}  {answer.answer}".strip()]
    if explanation.phrases:
        lines.append("Phrases: " + "; ".join(explanation.phrases))
    figure.suptitle("\n".join(fill(shorten(line, 240), 120) for line in lines))
    figure.supxlabel("\n".join(fill(line, 170) for line in (LEGEND, explanation.note) if line), fontsize="small")
    try:
        with atomic_file(path) as partial:
            figure.savefig(partial, format=path.suffix[1:] or "png", dpi=90)
    except ValueError as error:
        raise UserError(f"Cannot write {path}: {error}") from error


def _plot_scores(axes: Axes, candidates: Sequence[Candidate]) -> None:
    places = range(len(candidates))
    names = [candidate.answer[:24] for candidate in candidates]
    if isinstance(candidates[0], OwnScoredCandidate):  # Its p1 and p2 do not add up to its score.
        axes.barh(places, [candidate.score for candidate in candidates], label="score", tick_label=names)
    else:
        mlm = [candidate.mlm for candidate in candidates]
        axes.barh(places, mlm, label="MLM", tick_label=names)
        if any(candidate.itm is not None for candidate in candidates):
            axes.barh(places, [candidate.itm or 0 for candidate in candidates], left=mlm, label="ITM")
    axes.legend(frameon=False, loc="lower right")
