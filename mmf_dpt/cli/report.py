"""`mmf-dpt report`: an HTML comparison of runs."""

from pathlib import Path
from typing import Annotated

import typer

from mmf_dpt.cli.options import TrustCodeOption


def report(
    run_dirs: Annotated[list[Path], typer.Argument(metavar="RUN_OR_SWEEP...", help="The first is the baseline.")],
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("report.html"),
    examples: Annotated[int, typer.Option(min=0, help="How many questions to show, with pictures.")] = 12,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Break accuracy down by your column.")] = None,
    wanted_accuracy: Annotated[
        list[float] | None, typer.Option(min=0, max=100, metavar="PERCENT", help="Find the confidence that gives it.")
    ] = None,
    check_labels: Annotated[bool, typer.Option(help="Look for wrong labels among your training rows.")] = True,
    trust_code: TrustCodeOption = False,
) -> None:
    """Write one offline HTML file that compares runs, shows why they answered, and says what to do next."""
    from mmf_dpt.report.page import write_report

    write_report(run_dirs, output, examples, by or (), trust_code, wanted_accuracy or (), check_labels)
