"""`mmf-dpt extract`: region features for a folder of photos."""

from pathlib import Path
from typing import Annotated

import typer


def extract(
    images_dir: Path,
    features_dir: Path,
    model: Annotated[
        str, typer.Option(help="A DETR, for objects and their tags; or an image model, for a grid.")
    ] = "facebook/detr-resnet-50",
    size: Annotated[
        int | None, typer.Option(help="Photos are scaled to so many pixels: by default 800 for a DETR, and else 224.")
    ] = None,
    regions: Annotated[int, typer.Option(help="The most that an image gets.")] = 36,
    batch_size: Annotated[int, typer.Option(min=1)] = 4,
) -> None:
    """Make region features for a folder of photos. Run it again to go on, or to add new photos."""
    from mmf_dpt.extraction.extractors import Extractor
    from mmf_dpt.extraction.folders import extract_folder

    extract_folder(images_dir, features_dir, Extractor.of(model, size, regions), batch_size)
