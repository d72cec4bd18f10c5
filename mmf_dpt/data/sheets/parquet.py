"""Tables in parquet, and the Arrow files that `datasets` saves. Those may hold photos and class names."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from math import isfinite
from pathlib import Path

import jmespath
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from mmf_dpt.data.images.embedded import EmbeddedPhoto
from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.rows import SheetRow, Spelled
from mmf_dpt.errors import damaged_file

ROWS_IN_A_BATCH = 64
ROWS_IN_A_GROUP = 512


def arrow_rows(path: Path, _: Columns) -> Iterator[SheetRow]:
    """The rows of either kind of file. A photo in a cell is an `EmbeddedPhoto`, and a class's number is its name."""
    is_parquet = path.suffix.lower() == ".parquet"
    with damaged_file(path, "parquet" if is_parquet else "an Arrow table"), ExitStack() as files:
        if is_parquet:
            file = files.enter_context(pq.ParquetFile(path))
            schema, batches = file.schema_arrow, file.iter_batches(ROWS_IN_A_BATCH)
        else:
            batches = pa.ipc.open_stream(files.enter_context(pa.memory_map(str(path))))
            schema = batches.schema
        float_types = {field.name: _float_type(field.type) for field in schema}
        class_names = _class_names(path, schema)
        entries = (entry for batch in batches for entry in batch.to_pylist())
        for number, entry in enumerate(entries, 1):
            entry |= {name: _named(entry[name], names) for name, names in class_names.items()}
            cells = [(name, _plain(value, float_types[name])) for name, value in entry.items()]
            yield SheetRow(f"{path}, row {number}", cells)


def _class_names(path: Path, schema: pa.Schema) -> dict[str, list[str]]:
    """Of each column of `ClassLabel`s, or of lists of them."""
    beside = path.with_name("dataset_info.json")
    if described := (schema.metadata or {}).get(b"huggingface"):
        features = json.loads(described).get("info", {}).get("features")
    else:
        features = json.loads(beside.read_bytes()).get("features") if beside.is_file() else None
    names = {
        column: jmespath.search("names || feature.names || [0].names", kind)
        for column, kind in (features or {}).items()
    }
    return {column: listed for column, listed in names.items() if listed and column in schema.names}


def _named(label: object, names: Sequence[str]) -> object:
    """-1 stands for no label."""
    if isinstance(label, list):
        return [_named(each, names) for each in label]
    return (names[label] if label >= 0 else None) if isinstance(label, int) else label


def add_columns(
    source: Path,
    target: Path,
    new: pa.Table,
    rows: Sequence[int],
    names: Sequence[str],
    filled: Mapping[int, Mapping[int, str]],
) -> None:
    """Copy a parquet file with its types, under the column `names`. Row n of `new` is added to its row `rows[n]`.

    `filled` has texts by column and by row. Such a column becomes one of text.
    """
    owners = np.array(rows)
    with pq.ParquetFile(source) as file:
        own = [field.with_name(name) for field, name in zip(file.schema_arrow, names, strict=True)]
        own = [field.with_type(pa.string()) if place in filled else field for place, field in enumerate(own)]
        schema = pa.schema([*own, *new.schema], None if filled else file.schema_arrow.metadata)
        with target.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
            first = 0
            for copied in _rows_at(file, owners):
                end = first + len(copied)
                columns = copied.columns
                for place, texts in filled.items():
                    given = columns[place].cast(pa.string()).to_pylist()
                    columns[place] = pa.array(map(texts.get, owners[first:end], given), pa.string())
                writer.write_table(pa.Table.from_arrays([*columns, *new[first:end].columns], schema=schema))
                first = end


def _rows_at(file: pq.ParquetFile, rows: NDArray[np.int64]) -> Iterator[pa.RecordBatch | pa.Table]:
    """In groups. Only rows that are out of order need the whole file in memory."""
    if (np.diff(rows) < 0).any():
        whole = file.read()
        yield from (whole.take(rows[start : start + ROWS_IN_A_GROUP]) for start in range(0, len(rows), ROWS_IN_A_GROUP))
        return
    start = 0
    for batch in file.iter_batches(ROWS_IN_A_GROUP):
        first, end = rows.searchsorted([start, start + len(batch)])
        yield batch.take(rows[first:end] - start)
        start += len(batch)


def _photo_bytes(value: object) -> bytes | None:
    content = value.get("bytes") if isinstance(value, dict) else value
    return content if isinstance(content, bytes) else None


def _float_type(kind: pa.DataType) -> type[np.floating]:
    """The widest type of float in a column. A number has only as many digits as that holds."""
    inner = {_float_type(kind.field(index).type) for index in range(kind.num_fields)}
    if pa.types.is_float64(kind) or np.float64 in inner:
        return np.float64
    return np.float32 if pa.types.is_float32(kind) or np.float32 in inner else np.float16


def _plain(value: object, float_type: type[np.floating]) -> object:
    """A value as JSON would give it."""
    if content := _photo_bytes(value):
        return EmbeddedPhoto.unpack(content, value.get("path") if isinstance(value, dict) else None)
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
