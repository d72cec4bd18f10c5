"""Tables in parquet. Hugging Face's hold their photos too, which are unpacked into the cache."""

import hashlib
from collections.abc import Iterator, Sequence
from math import isfinite
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.rows import EmbeddedPhoto, SheetRow, Spelled
from mmf_dpt.errors import damaged_file
from mmf_dpt.files.cache import cached_folder, file_stamps

ROWS_IN_A_BATCH = 64
ROWS_IN_A_GROUP = 512


def parquet_rows(path: Path, _: Columns) -> Iterator[SheetRow]:
    """The rows of a parquet file. A photo in a cell is an `EmbeddedPhoto`, with a file among `embedded_photos`."""
    with damaged_file(path, "parquet"):
        float_types = {field.name: _float_type(field.type) for field in pq.read_schema(path)}
    for number, entry in enumerate(_entries(path), 1):
        cells = [(name, _plain(value, float_types[name])) for name, value in entry.items()]
        yield SheetRow(f"{path}, row {number}", cells)


def add_columns(source: Path, target: Path, new: pa.Table, rows: Sequence[int], names: Sequence[str]) -> None:
    """Copy a parquet file with its types, under the column `names`. Row n of `new` is added to its row `rows[n]`."""
    owners = np.array(rows)
    with pq.ParquetFile(source) as file:
        own = [field.with_name(name) for field, name in zip(file.schema_arrow, names, strict=True)]
        schema = pa.schema([*own, *new.schema], file.schema_arrow.metadata)
        with target.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
            start = 0
            for batch in file.iter_batches(ROWS_IN_A_GROUP):
                first, end = owners.searchsorted([start, start + len(batch)])
                copied = batch.take(owners[first:end] - start)
                writer.write_table(pa.Table.from_arrays([*copied.columns, *new[first:end].columns], schema=schema))
                start += len(batch)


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


def _float_type(kind: pa.DataType) -> type[np.floating]:
    """The widest type of float in a column. A number has only as many digits as that holds."""
    inner = {_float_type(kind.field(index).type) for index in range(kind.num_fields)}
    if pa.types.is_float64(kind) or np.float64 in inner:
        return np.float64
    return np.float32 if pa.types.is_float32(kind) or np.float32 in inner else np.float16


def _plain(value: object, float_type: type[np.floating]) -> object:
    """A value as JSON would give it."""
    if content := _photo_bytes(value):
        file = _photo_name(content)
        return EmbeddedPhoto((value.get("path") if isinstance(value, dict) else None) or file, file)
    if isinstance(value, dict):
        is_image = set(value) == {"bytes", "path"}
        return value["path"] if is_image else {key: _plain(item, float_type) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, float_type) for item in value]
    if isinstance(value, float):  # pandas makes floats of a column of whole numbers that has a gap.
        number = float(str(float_type(value)))
        return Spelled(f"{number:.15g}", number) if isfinite(number) else None
    if value is None or isinstance(value, bool | str):
        return value
    return Spelled(str(value), value) if isinstance(value, int) else str(value)
