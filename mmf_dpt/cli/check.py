"""`mmf-dpt check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmf_dpt.cli.options import ColumnOption, LayoutOption

if TYPE_CHECKING:
    from mmf_dpt.data.datasets.own_check import Findings


def check(
    data_dir: Annotated[Path, typer.Argument(help="The folder, or a table in it.")],
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, images/ in the folder.")] = None,
    column: ColumnOption = None,
    layout: LayoutOption = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Read your own data as a run would, and list every problem. It exits with 0 if the data can be used."""
    from mmf_dpt.data.datasets.catalog import open_own_data
    from mmf_dpt.data.datasets.own_check import check_own_data
    from mmf_dpt.data.sheets.columns import parse_columns

    section = {"data_dir": data_dir, "images": images and images.absolute()}
    findings = check_own_data(open_own_data({**section, "columns": parse_columns(column), "layout": layout}))
    if as_json:
        print(json.dumps(asdict(findings), indent=2))
    else:
        _show(findings)
    if findings.errors:
        raise typer.Exit(1)


def _show(findings: "Findings") -> None:
    if findings.first:
        print(f"Read {', '.join(findings.tables)}")
        print(f"{findings.questions:,} questions on {findings.images:,} images, with {findings.answers:,} answers")
        print("Splits: " + ", ".join(f"{split} {size:,}" for split, size in findings.splits.items()))
        first = findings.first
        print(f"First: {first.image} | {first.question} | {', '.join(first.answers) or '(no answer)'}")
        if choices := getattr(first, "choices", None):
            print(f"Its choices: {' | '.join(choices)}")
    for line in findings.notices:
        print(f"Note: {line}")
    for line in findings.errors:
        print(f"Error: {line}")
    print(f"Errors to fix: {len(findings.errors):,}" if findings.errors else "The data can be used.")
