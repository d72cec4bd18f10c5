"""`mmf-dpt predict`."""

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
from mmf_dpt.errors import UserError
from mmf_dpt.imports import gc_frozen_imports


def predict(
    model: ModelArgument,
    table: Annotated[Path, typer.Argument(help="With an image and a question in each row.")],
    images: ImagesOption = None,
    output: Annotated[Path, typer.Option("--output", "-o", help=".csv, .tsv, .xlsx, .jsonl or .parquet.")] = Path(
        "answers.csv"
    ),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    to_label_first: Annotated[
        bool, typer.Option("--to-label-first", help="Order the rows by what is most worth labelling.")
    ] = False,
    choices: ChoicesOption = None,
    column: ColumnOption = None,
    layout: LayoutOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    candidate_floor: Annotated[
        float | None, typer.Option(help="Verify no candidate whose p1 is under this share of the best.")
    ] = None,
    trust_code: TrustCodeOption = False,
) -> None:
    """Answer a table, and write it again with each row's prediction and confidence. After a stop, it goes on."""
    from mmf_dpt.data.datasets.catalog import open_own_data
    from mmf_dpt.data.sheets.columns import parse_columns

    if not table.is_file():
        raise UserError(f"There is no table at {table}.")
    section = {"data_dir": table, "images": images and images.absolute()}
    source = open_own_data({**section, "columns": parse_columns(column), "layout": layout})
    with gc_frozen_imports():
        from mmf_dpt.answering.choices import split_choices
        from mmf_dpt.evaluation.job import ModelChoice
        from mmf_dpt.evaluation.predict import TableJob

    choice = ModelChoice(model, device, split_choices(choices), precision, candidate_floor, trust_code)
    TableJob(choice, source, to_label_first).run(output, overwrite)
