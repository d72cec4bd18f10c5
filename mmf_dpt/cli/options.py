"""The options that several commands have."""

from typing import Annotated

import typer

ColumnOption = Annotated[
    list[str] | None, typer.Option(metavar="ROLE=NAME", help="The column of the image, question, answer, id or split.")
]
TrustCodeOption = Annotated[bool, typer.Option("--trust-code", help="Run the code of a model's own parts.")]
