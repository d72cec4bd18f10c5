"""The cache: folders keyed by their inputs and written atomically under a lock, so that slow work is done once."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, file_errors
from mmf_dpt.files.atomic import publish

# Files that are this small together are told apart by their content.
HASHED_BYTES = 32_000_000
BYTES_AT_A_TIME = 2**22

# Each folder lists its files in this one. Raise LAYOUT when that list changes its form.
CONTENTS = ".contents.json"
LAYOUT = 2


def cache_root() -> Path:
    """The cache's folder: `MMF_DPT_CACHE`, or else the platform's cache folder for this user."""
    root = os.environ.get("MMF_DPT_CACHE") or user_cache_path("mmf-dpt")
    return Path(root).expanduser().absolute()


def digest(key: object) -> str:
    """A short hash of anything that JSON can hold."""
    text = json.dumps(key, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def file_stamps(paths: Iterable[Path]) -> list[tuple[str, int, int | str]]:
    """What identifies files in a cache key: each one's absolute path, size, and checksum or else modification time."""
    stats = [(path, path.stat()) for path in paths]
    are_small = sum(stat.st_size for _, stat in stats) <= HASHED_BYTES
    stamps: list[tuple[str, int, int | str]] = []
    for path, stat in stats:
        is_hashed = are_small and path.is_file()
        version = hashlib.sha256(path.read_bytes()).hexdigest() if is_hashed else stat.st_mtime_ns
        stamps.append((str(path.resolve()), stat.st_size, version))
    return stamps


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, which `build` fills if no process has done so yet.

    The folder appears by a rename, so one that exists is complete, even after a kill. A damaged one is built again.
    """
    folder = cache_root() / kind / digest([LAYOUT, key])
    if folder.is_dir() and not _damaged_file(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write the cache ({error}). Set MMF_DPT_CACHE to a writable folder.") from error
    with file_errors(folder.parent), FileLock(folder.with_suffix(".lock")):
        if folder.is_dir() and (damaged := _damaged_file(folder)):
            notice(f"The cache's {damaged} is damaged, and is made again.")
            shutil.rmtree(folder)
        if not folder.is_dir():  # Another process may have built it while this one waited.
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                _write_contents(partial)
                publish(partial, folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def file_checksum(*paths: Path) -> str:
    """The SHA-256 of files of any size, one after the other."""
    checksum = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(BYTES_AT_A_TIME):
                checksum.update(chunk)
    return checksum.hexdigest()


def _write_contents(folder: Path) -> None:
    files = filter(Path.is_file, folder.rglob("*"))
    contents = {
        str(file.relative_to(folder)): [file.stat().st_mtime_ns, file.stat().st_size, file_checksum(file)]
        for file in files
    }
    (folder / CONTENTS).write_text(json.dumps(contents))


def _damaged_file(folder: Path) -> Path | None:
    """The first file that is not as it was written. One is read only if its time has changed."""
    file = folder / CONTENTS
    try:
        for name, (time, size, checksum) in json.loads(file.read_bytes()).items():
            file = folder / name
            stat = file.stat()
            if stat.st_size != size or (stat.st_mtime_ns != time and file_checksum(file) != checksum):
                return file
    except (FileNotFoundError, ValueError):
        return file
    return None
