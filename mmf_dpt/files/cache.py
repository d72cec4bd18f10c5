"""The cache: folders keyed by their inputs and written atomically under a lock, so that slow work is done once."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from mmf_dpt.errors import UserError


def cache_root() -> Path:
    """The cache's folder: `MMF_DPT_CACHE`, or else the platform's cache folder for this user."""
    root = os.environ.get("MMF_DPT_CACHE") or user_cache_path("mmf-dpt")
    return Path(root).expanduser().absolute()


def digest(key: object) -> str:
    """A short hash of anything that JSON can hold."""
    text = json.dumps(key, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def file_stamps(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Each file's absolute path, size and modification time. They identify it in a cache key without reading it."""
    stamps = []
    for path in paths:
        stat = path.stat()
        stamps.append((str(path.resolve()), stat.st_size, stat.st_mtime_ns))
    return stamps


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, which `build` fills if no process has done so yet.

    The folder appears by a rename, so one that exists is complete, even after a kill.
    """
    folder = cache_root() / kind / digest(key)
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write the cache ({error}). Set MMF_DPT_CACHE to a writable folder.") from error
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():  # Another process may have built it while this one waited.
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
