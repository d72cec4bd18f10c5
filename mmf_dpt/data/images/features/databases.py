"""LMDB databases: MMF's, of pickled dicts, and UNITER's, of npz files or of msgpack."""

import io
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import lmdb
import msgpack
import numpy as np

from mmf_dpt.data.images.features import mmf_npy, npz
from mmf_dpt.data.images.features.reading import Folder, naming
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError
from mmf_dpt.files.pickles import load_plain

# The entries that list the others.
MMF_INDEX, UNITER_INDEX = b"keys", b"__keys__"

READ_ONLY: dict[str, Any] = {"readonly": True, "lock": False, "readahead": False}


class Database:
    """An LMDB to read, which may travel to a worker. lmdb lets a process open each only once, so readers share it."""

    _open: ClassVar[WeakValueDictionary[Path, Any]] = WeakValueDictionary()

    def __init__(self, path: Path | str, **_: object) -> None:
        self.file = (Path(path, "data.mdb") if Path(path).is_dir() else Path(path)).resolve()
        self._shared = self._open.get(self.file) or lmdb.open(str(self.file), subdir=False, **READ_ONLY)
        self._open[self.file], self.begin = self._shared, self._shared.begin
        # Reading past the end of a mapped file would end the process without a word.
        if self.file.stat().st_size < (self._shared.info()["last_pgno"] + 1) * self._shared.stat()["psize"]:
            raise UserError(f"{self.file} is cut short.")

    def __reduce__(self) -> tuple[type["Database"], tuple[Path]]:
        return Database, (self.file,)


def read(path: Path, folder: Folder) -> Iterator[Regions]:
    try:
        with Database(path).begin() as entries:
            is_uniter = entries.get(UNITER_INDEX) is not None
            for key, value in entries.cursor():
                if key not in (MMF_INDEX, UNITER_INDEX):
                    yield _read_entry(path, bytes(key).decode(), bytes(value), is_uniter, folder)
    except lmdb.Error as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def count(path: Path) -> int:
    """Its images: all entries but the one that lists them."""
    try:
        with Database(path).begin() as entries:
            return int(entries.stat()["entries"]) - 1
    except lmdb.Error as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def _read_entry(path: Path, key: str, value: bytes, is_uniter: bool, folder: Folder) -> Regions:
    image = image_id(PurePosixPath(key).name.removesuffix(".npz"))
    with naming(f"entry {key} of {path}"):
        if not is_uniter:
            return mmf_npy.from_record(image, load_plain(value), folder)
        is_npz = value.startswith(b"PK")
        record = np.load(io.BytesIO(value)) if is_npz else msgpack.unpackb(value, object_hook=_as_array)
        return npz.from_uniter(image, record, folder)


def _as_array(packed: dict[Any, Any]) -> Any:
    """An array as the package msgpack-numpy writes it."""
    return np.frombuffer(packed[b"data"], packed[b"type"]).reshape(packed[b"shape"]) if b"nd" in packed else packed
