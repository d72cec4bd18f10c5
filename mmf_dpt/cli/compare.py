"""`mmf-dpt compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN_OR_SWEEP...", help="The first is the baseline.")],
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Print each run's gain over the first, paired by question, with its 95% interval. Seeds are pooled."""
    from mmf_dpt.console import show_table
    from mmf_dpt.report.comparison import Answered, pool_seeds

    answered = Answered.of(folders)
    pooled = pool_seeds(answered)
    if as_json:
        summary = {"questions": len(answered.rows), "images": len(set(answered.images)), "baseline": pooled[0].name}
        print(json.dumps({**summary, "results": [asdict(result) for result in pooled]}, indent=2))
        return
    rows = []
    for result in pooled:
        seeds = "1" if result.std is None else f"{len(result.runs)} (sd {result.std:.2f})"
        gain = "" if result is pooled[0] else _with_interval(result.gain, result.gain_interval, "+")
        rows.append([result.name, seeds, _with_interval(result.accuracy, result.interval), gain])
    show_table(f"On {len(answered.rows):,} questions, in percent", ["run", "seeds", "accuracy", "gain"], rows)


def _with_interval(value: float, interval: tuple[float, float] | None, sign: str = "") -> str:
    span = f" ({interval[0]:{sign}.1f} to {interval[1]:{sign}.1f})" if interval else ""
    return f"{value:{sign}.2f}{span}"
