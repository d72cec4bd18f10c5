"""`mmf-dpt sweep`: a grid of runs, and its summary."""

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
    notice(f"The table and the plot are in {folder}")
