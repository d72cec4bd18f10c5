"""`mmf-dpt export`."""

from pathlib import Path
from typing import Annotated

import typer

from mmf_dpt.cli.options import TrustCodeOption
from mmf_dpt.errors import UserError, require_choice

WHOLE, PLAIN = "mmf-dpt", "transformers"
MOST_SCORED = 2000


def export(
    run_dir: Path,
    export_dir: Annotated[Path | None, typer.Argument(help="By default, export/ or transformers/ in RUN_DIR.")] = None,
    folder_format: Annotated[
        str, typer.Option("--format", help=f"{WHOLE}: the whole model. {PLAIN}: the tuned backbone, for that alone.")
    ] = WHOLE,
    merge: Annotated[bool, typer.Option("--merge", help="For transformers: whole weights, and no adapter.")] = False,
    max_scored: Annotated[
        int | None,
        typer.Option(min=0, help=f"For transformers: how many rows to score it on. [default: {MOST_SCORED}]"),
    ] = None,
    trust_code: TrustCodeOption = False,
) -> None:
    """Write a trained model as a folder that answers without MMF or the dataset, with a model card."""
    require_choice("--format", folder_format, (WHOLE, PLAIN))
    if folder_format == WHOLE and (merge or max_scored is not None):
        raise UserError(f"--merge and --max-scored are for --format {PLAIN}.")
    from mmf_dpt.console import notice
    from mmf_dpt.exporting.export import export_for_transformers, export_whole

    source = run_dir.expanduser()
    run_folder = source if source.is_dir() else source.parent
    folder = (export_dir or run_folder / ("export" if folder_format == WHOLE else PLAIN)).expanduser()
    if folder_format == WHOLE:
        export_whole(source, folder, trust_code)
    else:
        most = MOST_SCORED if max_scored is None else max_scored
        print(*export_for_transformers(source, folder, trust_code, merge, most), sep="\n")
    notice(f"The export is in {folder}")
