"""`mmf-dpt declare`."""

import io
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Annotated

import typer

from mmf_dpt import limits
from mmf_dpt.errors import UserError

LINES_IN_A_BATCH = 1024


def declare(
    questions: Annotated[
        list[str] | None, typer.Argument(help="With none, each line of standard input is one.")
    ] = None,
    model: Annotated[str, typer.Option(help="The folder or hub name of a trained T5, or `rules`.")] = "rules",
) -> None:
    """Turn questions into declarations with a blank, one to a line."""
    from mmf_dpt.declarations.interface import describe_fallbacks
    from mmf_dpt.declarations.registry import is_t5, load_declarer

    declarer = load_declarer(model)
    lines: Iterable[str] = iter(questions or io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig"))
    is_typing = not questions and sys.stdin.isatty()
    batch_size = LINES_IN_A_BATCH if is_t5(model) and not is_typing else 1
    count = 0
    try:
        while batch := [line.strip() for line in islice(lines, batch_size)]:
            texts = [line for line in batch if line]
            for text in texts:
                limits.require_question(text)
            declarations = dict(zip(texts, declarer(texts), strict=True))
            for line in batch:
                print(declarations.get(line, ""), flush=True)  # An empty line stays, so that the output lines up.
            count += len(declarations)
    except UnicodeDecodeError as error:
        raise UserError(f"Standard input is not UTF-8 text: {error}") from error
    if declarer.fallbacks:
        print(describe_fallbacks(declarer.fallbacks, count), file=sys.stderr)
