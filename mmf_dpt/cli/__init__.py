"""The `mmf-dpt` command. Each verb imports what it needs when it runs, so that `--help` is quick."""

import typer

from mmf_dpt.cli.declare import declare
from mmf_dpt.cli.run import run
from mmf_dpt.cli.setup import setup
from mmf_dpt.host.launch import plain_errors

app = typer.Typer(
    help="Declaration-based prompt tuning for visual question answering, on MMF.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(setup)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(run)
app.command()(declare)


def main() -> None:
    with plain_errors():
        app()
