"""Tables in parquet. Hugging Face's hold their photos too, which are unpacked into the cache."""

import hashlib
from collections.abc import Iterator
from math import isfinite
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.rows import SheetRow, Spelled
from mmf_dpt.errors import damaged_file
from mmf_dpt.files.cache import cached_folder, file_stamps

ROWS_IN_A_BATCH = 64


def parquet_rows(path: Path, _: Columns) -> Iterator[SheetRow]:
    """The rows of a parquet file. A photo in a cell becomes its name among the `embedded_photos`."""
    for number, entry in enumerate(_entries(path), 1):
        yield SheetRow(f"{path}, row {number}", [(name, _plain(value)) for name, value in entry.items()])


def embedded_photos(path: Path) -> Path | None:
    """The folder of the photos that the table at `path` holds, if it is parquet and has any."""
    if path.suffix.lower() != ".parquet":
        return None
    with damaged_file(path, "parquet"):
        names = [field.name for field in pq.read_schema(path) if _may_hold_photos(field.type)]

    def unpack(folder: Path) -> None:
        for entry in _entries(path, names):
            for content in filter(None, map(_photo_bytes, entry.values())):
                (folder / _photo_name(content)).write_bytes(content)

    return cached_folder("embedded", file_stamps([path]), unpack) if names else None


def _entries(path: Path, names: list[str] | None = None) -> Iterator[dict[str, object]]:
    with damaged_file(path, "parquet"), pq.ParquetFile(path) as file:
        for batch in file.iter_batches(ROWS_IN_A_BATCH, columns=names):
            yield from batch.to_pylist()


def _may_hold_photos(kind: pa.DataType) -> bool:
    is_hugging_face_image = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_hugging_face_image or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _photo_bytes(value: object) -> bytes | None:
    content = value.get("bytes") if isinstance(value, dict) else value
    return content if isinstance(content, bytes) else None


def _photo_name(content: bytes) -> str:
    """Pillow tells a format by the content, so one suffix does for all."""
    return f"{hashlib.sha256(content).hexdigest()[:20]}.jpg"


def _plain(value: object) -> object:
    """A value as JSON would give it."""
    if content := _photo_bytes(value):
        return _photo_name(content)
    if isinstance(value, dict):
        is_image = set(value) == {"bytes", "path"}
        return value["path"] if is_image else {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):  # pandas makes floats of a column of whole numbers that has a gap.
        return Spelled(f"{value:.15g}", value) if isfinite(value) else None
    if value is None or isinstance(value, bool | str):
        return value
    return Spelled(str(value), value) if isinstance(value, int) else str(value)
