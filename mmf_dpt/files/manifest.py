"""The list of an export's files with their checksums, which is checked whenever the export is loaded."""

import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safetensors import safe_open

from mmf_dpt.errors import UserError, damaged_file, join_names
from mmf_dpt.files.cache import file_checksum


def list_files(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file at any depth, by its path in `folder`."""
    names = _names_in(folder)
    return dict(zip(names, _checksums(folder, names), strict=True))


def require_files(folder: Path, listed: Mapping[str, str]) -> None:
    """Refuse an export that lacks a `listed` file, has changed one, or has another where a library would read it."""
    present = _names_in(folder)
    if missing := [name for name in listed if name not in present]:
        raise UserError(f"The export in {folder} is not whole: it has no {join_names(missing)}.")
    read_folders = {name.partition("/")[0] for name in listed if "/" in name}
    if added := [name for name in present if name not in listed and name.partition("/")[0] in read_folders]:
        raise UserError(
            f"The export in {folder} has gained {join_names(added)}, which may change its answers. Remove that."
        )
    checksums = _checksums(folder, list(listed))
    if changed := [name for name, checksum in zip(listed, checksums, strict=True) if checksum != listed[name]]:
        raise UserError(f"The export in {folder} is damaged: {join_names(changed)} is not as it was written.")


def require_readable_files(folder: Path) -> None:
    """For an export of a format that has no checksums: name any file that cannot be parsed."""
    for name in _names_in(folder):
        path = folder / name
        if path.suffix == ".json":
            with damaged_file(path, "JSON"):
                json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            with damaged_file(path, "tensors"), safe_open(path, "pt"):
                pass
        elif path.suffix == ".jinja":
            from transformers.utils.chat_template_utils import render_jinja_template

            with damaged_file(path, "a chat template"):
                render_jinja_template([], chat_template=path.read_text(encoding="utf-8"))


def apply_umask(folder: Path) -> None:
    """Give each file the mode of any new one. safetensors writes files that only their owner can read."""
    file_mode = folder.stat().st_mode & 0o666  # A new folder has the umask's mode.
    for name in _names_in(folder):
        (folder / name).chmod(file_mode)


def _names_in(folder: Path) -> list[str]:
    """Without what Python, version control and file managers leave."""
    names = []
    for parent, children, files in os.walk(folder, followlinks=True):
        children[:] = [child for child in children if not child.startswith(".") and child != "__pycache__"]
        names += [Path(parent, file).relative_to(folder).as_posix() for file in files if not file.startswith(".")]
    return sorted(names)


def _checksums(folder: Path, names: list[str]) -> list[str]:
    with ThreadPoolExecutor() as threads:
        return list(threads.map(file_checksum, [folder / name for name in names]))
