"""The one way to write a file: it appears whole or not at all, and is on the disk before it has its name."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from mmf_dpt.errors import UserError, file_errors


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a place to write to, which becomes `path` if the block ends well. A replaced file's mode is kept."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid4().hex[:12]}.partial")
    try:
        with file_errors(path, instead_of=partial):
            yield partial
            if target.is_file():
                shutil.copymode(target, partial)
            publish(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str | Iterable[str]) -> None:
    """Write a text, or its pieces, in UTF-8."""
    with atomic_file(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines([text] if isinstance(text, str) else text)


@contextmanager
def new_folder(folder: Path, last: str = "config.json") -> Iterator[Path]:
    """Yield a folder to fill, which becomes `folder` if the block ends well. It replaces nothing.

    An empty `folder` may be the working directory or a mount point, and so gets the files one by one, the `last` last.
    """
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already. Name a new folder.")
    with file_errors(folder):
        place = folder if folder.exists() else folder.absolute().parent
        place.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=place, prefix=".export") as scratch:
            unfinished = Path(scratch, "export")
            unfinished.mkdir()
            yield unfinished
            if folder.exists():
                for path in sorted(unfinished.iterdir(), key=lambda path: path.name == last):
                    publish(path, folder / path.name)
            else:
                publish(unfinished, folder)


def publish(partial: Path, path: Path) -> None:
    """Give a finished file or folder its name."""
    for file in [partial] if partial.is_file() else filter(Path.is_file, partial.rglob("*")):
        with file.open("rb+") as stream:
            os.fsync(stream)
    partial.replace(path)
    with suppress(OSError):  # Not every system can sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
