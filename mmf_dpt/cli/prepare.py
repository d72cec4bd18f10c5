"""`mmf-dpt prepare`: fetch and build what a run needs."""

import typer


def prepare(context: typer.Context) -> None:
    """Fetch and build all that a run needs, so that it needs no network: config=FILE [key=value ...]."""
    from mmf_dpt.launch.prepare import prepare_job

    prepare_job(context.args)
