"""Slow work is done once: folders keyed by their inputs, written atomically under a lock."""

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
    return Path(os.environ.get("MMF_DPT_CACHE") or user_cache_path("mmf-dpt")).expanduser().absolute()


def digest(key: object) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:20]


def file_stamps(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Identify input files without reading them, by place, size and time of change."""
    return [(str(path.resolve()), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, which `build` fills if no process has done so yet.

    The folder appears by a rename, so one that exists is whole, even after a kill.
    """
    folder = cache_root() / kind / digest(key)
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write the cache ({error}). Set MMF_DPT_CACHE to a writable folder.") from error
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
