"""`mmf-dpt sweep`: a grid of runs, and its summary."""

from pathlib import Path
from typing import Any

import typer


def sweep(context: typer.Context) -> None:
    """Run a config's variants x grid x shots x seeds, and write their table and plot: config=FILE [key=value ...]."""
    from mmf_dpt.console import notice
    from mmf_dpt.launch.sweep import plan_sweep
    from mmf_dpt.launch.sweep_summary import Cell, summarize

    folder, runs = plan_sweep(context.args)
    pending = [run for run in runs if not run.is_finished]
    finished_count = len(runs) - len(pending)
    for number, run in enumerate(pending, start=finished_count + 1):
        notice(f"Run {number} of {len(runs)}: {run.folder.name}")
        run.start()
    metrics_by_cell: dict[tuple[str, int | None], dict[str, dict[str, Any]]] = {}
    for run in runs:
        metrics_by_cell.setdefault((run.variant, run.shots), {})[run.folder.name] = run.metrics()
    cells = [Cell.of(variant, shots, metrics) for (variant, shots), metrics in metrics_by_cell.items()]
    summarize(cells, folder)
    for shots in dict.fromkeys(run.shots for run in runs):
        stem = "gains" if shots is None else f"gains_shots{shots}"
        _write_gains([run.folder for run in runs if run.shots == shots], folder / stem)
    notice(f"The tables and the plot are in {folder}")


def _write_gains(runs: list[Path], stem: Path) -> None:
    """Show and write what `compare` gives for `runs`."""
    from mmf_dpt.console import notice, show_table
    from mmf_dpt.errors import UserError
    from mmf_dpt.files.atomic import write_text
    from mmf_dpt.report.comparison import Answered
    from mmf_dpt.report.gains import HEADER, Gains

    try:
        gains = Gains.of(Answered.of(runs))
    except UserError as error:  # A grid may vary the data.
        notice(f"There is no table of gains. {error}")
        return
    show_table(gains.caption, HEADER, gains.rows(), gains.notes)
    for suffix, text in gains.texts().items():
        write_text(stem.with_suffix(suffix), text)
