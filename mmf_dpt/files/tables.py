"""Arrow files in the cache. They are memory-mapped, so all workers and ranks share one copy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from mmf_dpt.files.cache import cached_folder

Row = Mapping[str, Any]

ROWS_IN_A_CHUNK = 16_384


def write_table(path: Path, schema: pa.Schema, rows: Iterable[Row]) -> None:
    stream = iter(rows)
    with pa.ipc.new_file(str(path), schema) as writer:
        while chunk := list(islice(stream, ROWS_IN_A_CHUNK)):
            writer.write_batch(pa.RecordBatch.from_pylist(chunk, schema))


class MappedTable:
    """A table that travels to a worker process as its path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.arrow = pa.ipc.open_file(pa.memory_map(str(path))).read_all()

    def __reduce__(self) -> tuple[type["MappedTable"], tuple[Path]]:
        return MappedTable, (self.path,)

    def __len__(self) -> int:
        return len(self.arrow)

    @property
    def key(self) -> str:
        """Stands for the table's content in the keys of what is made from it."""
        return self.path.parent.name

    def rows(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        # `take` would first join the table's chunks in private memory.
        return pa.concat_tables([self.arrow.slice(index, 1) for index in indices]).to_pylist()


def cached_table(kind: str, key: object, schema: pa.Schema, rows: Callable[[], Iterable[Row]]) -> MappedTable:
    name = "table.arrow"
    folder = cached_folder(kind, [key, str(schema)], lambda into: write_table(into / name, schema, rows()))
    return MappedTable(folder / name)
