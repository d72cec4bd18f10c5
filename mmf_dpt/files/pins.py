"""Naming a pretrained model so that the same one is found again: by hub revision, or by path and checksum."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from mmf_dpt.errors import UserError
from mmf_dpt.files.hub import find_file, local_path, require_file

WEIGHT_SUFFIXES = (".safetensors", ".bin")
BYTES_AT_A_TIME = 2**22


@dataclass(frozen=True)
class Pin:
    """What a source was when a model was built from it: a hub `revision`, or a `path`.

    A path has a `sha256` if the model takes weights from it that it does not store.
    """

    path: str | None = None
    revision: str | None = None
    sha256: str | None = None

    @classmethod
    def of(cls, source: str, with_checksum: bool) -> "Pin":
        if path := local_path(source):
            return cls(path=str(path.absolute()), sha256=weights_checksum(path) if with_checksum else None)
        config = find_file(source, "config.json")
        return cls(revision=config.parent.name if config else None)  # The hub's cache has a folder for each commit.

    @property
    def version(self) -> str | None:
        """Stands for the weights, wherever they lie."""
        return self.revision or self.sha256

    def resolve(self, source: str, folder: Path = Path()) -> str:
        """The pinned model, as a source. A relative `path` is in `folder`; where it is gone, `source` is tried."""
        if self.revision:
            return f"{source.partition('@')[0]}@{self.revision}"
        if self.path and (folder / self.path).exists():
            source = str(folder / self.path)
        if self.path and not local_path(source):
            raise UserError(
                f"The model was built from {folder / self.path}, which is gone. An export does not need it."
            )
        if self.sha256 and weights_checksum(Path(source).expanduser()) != self.sha256:
            raise UserError(f"The weights in {source} have changed since the model was built from them.")
        return source


def weights_checksum(path: Path) -> str:
    """The SHA-256 of a file, or of the weight files in a folder."""
    files = [path] if path.is_file() else sorted(file for file in path.iterdir() if file.suffix in WEIGHT_SUFFIXES)
    checksum = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while chunk := stream.read(BYTES_AT_A_TIME):
                checksum.update(chunk)
    return checksum.hexdigest()


def copy_source(source: str, folder: Path) -> Path:
    """Copy a file, a folder, or the fetched files of a hub model into `folder`. Returns the copy."""
    original = local_path(source) or require_file(source, "config.json").parent
    if original.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(original, folder))
    return Path(shutil.copytree(original, folder, ignore=shutil.ignore_patterns(".*")))
