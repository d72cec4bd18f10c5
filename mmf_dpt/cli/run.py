"""`mmf-dpt run`: train or score."""

import typer

from mmf_dpt.launch.commands import launch


def run(context: typer.Context) -> None:
    """Train or score, as mmf_run does: config=FILE [key=value ...]."""
    launch(context.args)
