"""`mmf-dpt evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mmf_dpt.cli.options import (
    ChoicesOption,
    ColumnOption,
    DeviceOption,
    ImagesOption,
    LayoutOption,
    ModelArgument,
    PrecisionOption,
    TrustCodeOption,
)
from mmf_dpt.imports import gc_frozen_imports


def evaluate(
    model: ModelArgument,
    table: Annotated[Path, typer.Argument(help="With an image, a question and an answer in each row; or a folder.")],
    images: ImagesOption = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only the rows of this split.")] = None,
    choices: ChoicesOption = None,
    column: ColumnOption = None,
    layout: LayoutOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    trust_code: TrustCodeOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on every labelled row of a table. After a stop, it goes on."""
    with gc_frozen_imports():
        from mmf_dpt.answering.choices import split_choices
        from mmf_dpt.data.sheets.columns import parse_columns
        from mmf_dpt.evaluation.evaluate import evaluate as evaluate_model

    evaluation = evaluate_model(
        model,
        table,
        images,
        split=split,
        columns=parse_columns(column),
        layout=layout,
        choices=split_choices(choices),
        device=device,
        precision=precision,
        trust_code=trust_code,
    )
    print(json.dumps(evaluation.as_json(), indent=2) if as_json else evaluation)
