import typer


def sweep(context: typer.Context) -> None:
    """Run a config's variants x shots x seeds, and write their table and plot: config=FILE [key=value ...]."""
    from mmf_dpt.console import notice
    from mmf_dpt.launch.sweep import plan_sweep
    from mmf_dpt.launch.sweep_summary import Cell, summarize

    folder, runs = plan_sweep(context.args)
    waiting = [run for run in runs if not run.is_finished]
    for number, run in enumerate(waiting, len(runs) - len(waiting) + 1):
        notice(f"Run {number} of {len(runs)}: {run.folder.name}")
        run.start()
    groups: dict[tuple[str, int | None], list[dict]] = {}
    for run in runs:
        groups.setdefault((run.variant, run.shots), []).append(run.metrics())
    summarize([Cell.of(*key, metrics) for key, metrics in groups.items()], folder)
    notice(f"The table and the plot are in {folder}")
