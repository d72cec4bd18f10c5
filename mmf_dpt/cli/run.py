import typer

from mmf_dpt.host.launch import launch


def run(context: typer.Context) -> None:
    """Train or score, as mmf_run does: config=FILE [key=value ...]."""
    launch(context.args)
