"""The options that several commands have."""

from pathlib import Path
from typing import Annotated

import typer

ColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=NAME", help="The column of the image, question, answer, choices, id or split."),
]
LayoutOption = Annotated[Path | None, typer.Option(metavar="FILE", help="In YAML, the paths into nested records.")]
TrustCodeOption = Annotated[bool, typer.Option("--trust-code", help="Run the code of a model's own parts.")]
ModelArgument = Annotated[
    str, typer.Argument(help="A run, an export, or pretrained weights on the hub or in a folder.")
]
ImagesOption = Annotated[Path | None, typer.Option(metavar="DIR", help="By default, images/ beside the table.")]
ChoicesOption = Annotated[str | None, typer.Option(metavar="A,B,C", help="Pick one of these.")]
DeviceOption = Annotated[str | None, typer.Option(help="By default, a GPU if there is one.")]
PrecisionOption = Annotated[str | None, typer.Option(help="auto, fp32, bf16, fp16 or int8.")]
