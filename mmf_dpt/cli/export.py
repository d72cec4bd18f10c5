from pathlib import Path
from typing import Annotated

import typer


def export(
    run_dir: Path, export_dir: Annotated[Path | None, typer.Argument(help="By default, export/ in RUN_DIR.")] = None
) -> None:
    """Write a trained model as a small folder that answers without MMF, the dataset or its first weights."""
    from mmf_dpt.answering.answerer import Answerer
    from mmf_dpt.answering.exports import write_export
    from mmf_dpt.console import notice

    folder = export_dir or (run_dir if run_dir.is_dir() else run_dir.parent) / "export"
    write_export(Answerer.load(run_dir, "cpu"), folder)
    notice(f"The export is in {folder}")
