"""`mmf-dpt compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

SUFFIXES = {"markdown": ".md", "csv": ".csv", "latex": ".tex"}


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN_OR_SWEEP...", help="The first is the baseline.")],
    form: Annotated[Literal["table", "markdown", "csv", "latex"], typer.Option("--format")] = "table",
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Print each run's gain over the first, paired by question, with its 95% interval. Seeds are pooled."""
    from mmf_dpt.console import show_table
    from mmf_dpt.report.comparison import Answered
    from mmf_dpt.report.gains import HEADER, Gains

    gains = Gains.of(Answered.of(folders))
    if as_json:
        print(json.dumps({"baseline": gains.results[0].name, **asdict(gains)}, indent=2))
    elif form == "table":
        show_table(gains.caption, HEADER, gains.rows(), gains.notes)
    else:
        print(gains.texts()[SUFFIXES[form]], end="")
