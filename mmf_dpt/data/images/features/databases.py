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
from mmf_dpt.data.images.features.reading import FeatureFolder, report_read_errors
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError
from mmf_dpt.files.pickles import load_plain

# The keys of the entries that list the others.
MMF_INDEX = b"keys"
UNITER_INDEX = b"__keys__"

# An npz file is a zip archive, and starts as one.
ZIP_SIGNATURE = b"PK"


class Database:
    """A read-only LMDB that can be pickled for a worker.

    lmdb lets a process open each database only once, so its readers share one environment.
    """

    _environments: ClassVar[WeakValueDictionary[Path, lmdb.Environment]] = WeakValueDictionary()

    def __init__(self, path: Path | str, **_: object) -> None:
        """`path` is the database's folder or its file. The options that MMF gives `lmdb.open` are ignored."""
        file = Path(path)
        if file.is_dir():
            file = file / "data.mdb"
        self.file = file.resolve()

        environment = self._environments.get(self.file)
        if environment is None:
            environment = lmdb.open(str(self.file), subdir=False, readonly=True, lock=False, readahead=False)
            self._environments[self.file] = environment
        self._environment = environment
        self.begin = environment.begin

        # Reading past the end of a mapped file would end the process without a word.
        page_count = environment.info()["last_pgno"] + 1
        page_size = environment.stat()["psize"]
        if self.file.stat().st_size < page_count * page_size:
            raise UserError(f"{self.file} is cut short.")

    def __reduce__(self) -> tuple[type["Database"], tuple[Path]]:
        return Database, (self.file,)


def read(path: Path, folder: FeatureFolder) -> Iterator[Regions]:
    """The images of a database, in the order of their keys."""
    try:
        with Database(path).begin() as transaction:
            is_uniter = transaction.get(UNITER_INDEX) is not None
            for key, value in transaction.cursor():
                if key not in (MMF_INDEX, UNITER_INDEX):
                    yield _read_entry(path, bytes(key).decode(), bytes(value), is_uniter, folder)
    except lmdb.Error as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def count_images(path: Path) -> int:
    """The number of images in a database: all entries but the one that lists them."""
    try:
        with Database(path).begin() as transaction:
            return int(transaction.stat()["entries"]) - 1
    except lmdb.Error as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def _read_entry(path: Path, key: str, value: bytes, is_uniter: bool, folder: FeatureFolder) -> Regions:
    stem = PurePosixPath(key).name.removesuffix(".npz")
    image = image_id(stem)
    with report_read_errors(f"entry {key} of {path}"):
        if not is_uniter:
            return mmf_npy.from_record(image, load_plain(value), folder)
        if value.startswith(ZIP_SIGNATURE):
            record = np.load(io.BytesIO(value))
        else:
            record = msgpack.unpackb(value, object_hook=_unpack_array)
        return npz.from_uniter(image, record, folder)


def _unpack_array(packed: dict[bytes, Any]) -> object:
    """The array for a map that the package msgpack-numpy wrote. Any other map is returned as it is."""
    if b"nd" not in packed:
        return packed
    values = np.frombuffer(packed[b"data"], packed[b"type"])
    return values.reshape(packed[b"shape"])
