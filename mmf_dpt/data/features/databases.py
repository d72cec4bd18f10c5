"""LMDB databases: MMF's, of pickled dicts, and UNITER's, of npz files or of msgpack."""

import io
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import lmdb
import msgpack
import numpy as np

from mmf_dpt.data.features import mmf_npy, npz
from mmf_dpt.data.features.reading import Folder, naming
from mmf_dpt.data.photos import image_id
from mmf_dpt.data.pickles import load_plain
from mmf_dpt.data.regions import Regions
from mmf_dpt.errors import UserError

# The entries that list the others.
MMF_INDEX, UNITER_INDEX = b"keys", b"__keys__"


def read(path: Path, folder: Folder) -> Iterator[Regions]:
    try:
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as database:
            # Reading past the end of a mapped file would end the process without a word.
            if path.stat().st_size < (database.info()["last_pgno"] + 1) * database.stat()["psize"]:
                raise UserError(f"{path} is cut short.")
            with database.begin() as entries:
                is_uniter = entries.get(UNITER_INDEX) is not None
                for key, value in entries.cursor():
                    if key not in (MMF_INDEX, UNITER_INDEX):
                        yield _read_entry(path, bytes(key).decode(), bytes(value), is_uniter, folder)
    except lmdb.Error as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def _read_entry(path: Path, key: str, value: bytes, is_uniter: bool, folder: Folder) -> Regions:
    image = image_id(PurePosixPath(key).name.removesuffix(".npz"))
    with naming(f"entry {key} of {path}"):
        if not is_uniter:
            return mmf_npy.from_record(image, load_plain(value))
        is_npz = value.startswith(b"PK")
        record = np.load(io.BytesIO(value)) if is_npz else msgpack.unpackb(value, object_hook=_as_array)
        return npz.from_uniter(image, record, folder)


def _as_array(packed: dict[Any, Any]) -> Any:
    """An array as the package msgpack-numpy writes it."""
    return np.frombuffer(packed[b"data"], packed[b"type"]).reshape(packed[b"shape"]) if b"nd" in packed else packed
