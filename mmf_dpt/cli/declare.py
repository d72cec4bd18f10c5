import io
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from mmf_dpt.errors import UserError


def declare(
    questions: Annotated[
        list[str] | None, typer.Argument(help="With none, each line of standard input is one.")
    ] = None,
) -> None:
    """Turn questions into declarations with a blank, one to a line."""
    from mmf_dpt.declarations.rules import RuleDeclarer

    declarer = RuleDeclarer()
    lines: Iterable[str] = questions or io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")
    try:
        for line in lines:
            # An empty line stays, so that the output lines up with the input.
            print(declarer([line])[0] if line.strip() else "", flush=True)
    except UnicodeDecodeError as error:
        raise UserError(f"Standard input is not UTF-8 text: {error}") from error
