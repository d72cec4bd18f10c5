"""Arrow files in the cache. They are memory-mapped, so all workers and ranks share one copy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mmf_dpt.files.cache import cached_folder
from mmf_dpt.sequences import batched

Row = Mapping[str, Any]

ROWS_IN_A_CHUNK = 16_384


def write_table(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    """Write `rows` to an Arrow file, holding only one chunk of them in memory."""
    with pa.ipc.new_file(str(path), schema) as writer:
        for chunk in batched(rows, ROWS_IN_A_CHUNK):
            writer.write_batch(pa.RecordBatch.from_pylist(chunk, schema))


class MappedTable:
    """A memory-mapped Arrow table. It is pickled as its path, so a worker process maps the same file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        mapped_file = pa.memory_map(str(path))
        self.arrow = pa.ipc.open_file(mapped_file).read_all()

    def __reduce__(self) -> tuple[type["MappedTable"], tuple[Path]]:
        return MappedTable, (self.path,)

    def __len__(self) -> int:
        return len(self.arrow)

    @property
    def key(self) -> str:
        """An id of the table's content, for the cache keys of what is made from it."""
        return self.path.parent.name

    def rows(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The rows at `indices`, as dicts."""
        # `take` would first join the table's chunks in private memory.
        slices = [self.arrow.slice(index, 1) for index in indices]
        return pa.concat_tables(slices).to_pylist()


def cached_table(kind: str, key: object, schema: pa.Schema, rows: Callable[[], Iterable[Row]]) -> MappedTable:
    """The cached table for `key` and `schema`. On first use it is written from `rows()`."""
    file_name = "table.arrow"

    def build(folder: Path) -> None:
        write_table(folder / file_name, schema, rows())

    folder = cached_folder(kind, [key, str(schema)], build)
    return MappedTable(folder / file_name)
