"""`mmf-dpt export`."""

from pathlib import Path
from typing import Annotated

import typer

from mmf_dpt.cli.options import TrustCodeOption


def export(
    run_dir: Path,
    export_dir: Annotated[Path | None, typer.Argument(help="By default, export/ in RUN_DIR.")] = None,
    trust_code: TrustCodeOption = False,
) -> None:
    """Write a trained model as a folder that answers without MMF, the dataset or its first weights."""
    from mmf_dpt.console import notice
    from mmf_dpt.model.saved import SavedModel
    from mmf_dpt.model.saving import restore, save_model

    run_folder = run_dir if run_dir.is_dir() else run_dir.parent
    folder = export_dir or run_folder / "export"
    saved = SavedModel.read(run_dir.expanduser())
    save_model(restore(saved, trust_code), folder, saved.precision)
    notice(f"The export is in {folder}")
