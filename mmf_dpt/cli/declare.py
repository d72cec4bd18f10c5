import io
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Annotated

import typer

from mmf_dpt import limits
from mmf_dpt.declarations.interface import describe_fallbacks
from mmf_dpt.declarations.registry import load_declarer
from mmf_dpt.errors import UserError

LINES_IN_A_BATCH = 1024


def declare(
    questions: Annotated[
        list[str] | None, typer.Argument(help="With none, each line of standard input is one.")
    ] = None,
    model: Annotated[str, typer.Option(help="The folder or hub name of a trained T5, or `rules`.")] = "rules",
) -> None:
    """Turn questions into declarations with a blank, one to a line."""
    declarer, count = load_declarer(model), 0
    lines: Iterable[str] = iter(questions or io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig"))
    is_typing = not questions and sys.stdin.isatty()
    size = 1 if is_typing or model == "rules" else LINES_IN_A_BATCH
    try:
        while batch := [line.strip() for line in islice(lines, size)]:
            asked = list(filter(None, batch))
            for question in asked:
                limits.require_question(question)
            declared = dict(zip(asked, declarer(asked), strict=True))
            # An empty line stays, so that the output lines up with the input.
            print(*(declared.get(line, "") for line in batch), sep="\n", flush=True)
            count += len(declared)
    except UnicodeDecodeError as error:
        raise UserError(f"Standard input is not UTF-8 text: {error}") from error
    if declarer.fallbacks:
        print(describe_fallbacks(declarer.fallbacks, count), file=sys.stderr)
