"""The `mmf-dpt` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from mmf_dpt import __version__
from mmf_dpt.cli.ask import ask
from mmf_dpt.cli.check import check
from mmf_dpt.cli.compare import compare
from mmf_dpt.cli.config import config
from mmf_dpt.cli.declare import declare
from mmf_dpt.cli.evaluate import evaluate
from mmf_dpt.cli.export import export
from mmf_dpt.cli.extract import extract
from mmf_dpt.cli.predict import predict
from mmf_dpt.cli.prepare import prepare
from mmf_dpt.cli.report import report
from mmf_dpt.cli.run import run
from mmf_dpt.cli.score import score
from mmf_dpt.cli.serve import serve
from mmf_dpt.cli.setup import setup
from mmf_dpt.cli.sweep import sweep
from mmf_dpt.errors import exit_on_user_error

app = typer.Typer(
    help="Declaration-based prompt tuning for visual question answering, on MMF.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(setup)
for job_command in (prepare, run, sweep, config):  # These pass their arguments on to MMF's parser.
    app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(job_command)
for command in (check, extract, ask, predict, evaluate, export, serve, report, compare, declare):
    app.command()(command)
app.add_typer(score, name="score")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"mmf-dpt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print it.")] = False,
) -> None:
    pass


def main() -> None:
    """The entry point of `mmf-dpt`."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with exit_on_user_error():
        app()
