"""Which questions a run trains on, selects checkpoints on, and is scored on."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mmf_dpt.data.questions.answers import YES_NO
from mmf_dpt.data.questions.table import on_share_of_images, questions_checksum
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import ROWS_IN_A_CHUNK, MappedTable, Row, cached_table

ROLES = ("train", "val", "test")
TEST_SPLITS = ("test", "testdev", "challenge", "submission")


class QuestionSource(Protocol):
    """A dataset that can read its splits into a question table."""

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""

    def originals(self, image_ids: Sequence[str]) -> dict[str, str]:
        """For each of these images, the first of them that is the same photo."""


@dataclass(frozen=True)
class Selection:
    """Some `rows` of a question table."""

    name: str
    table: MappedTable
    rows: NDArray[np.int64]

    def column(self, name: str) -> pa.ChunkedArray:
        """One column of the selected rows. Consecutive rows are not copied out of the mapped file."""
        column = self.table.arrow[name]
        is_consecutive = len(self.rows) > 0 and (np.diff(self.rows) == 1).all()
        if is_consecutive:
            return column.slice(self.rows[0], len(self.rows))
        return column.take(self.rows)

    @property
    def key(self) -> list[str]:
        """An id of these questions, for the cache keys of what is made from them."""
        return [self.table.key, hashlib.sha256(self.rows.tobytes()).hexdigest()]

    @property
    def checksum(self) -> str:
        """Stands for the content of these questions. It is computed once."""

        def rows() -> Iterator[Row]:
            for start in range(0, len(self.rows), ROWS_IN_A_CHUNK):
                yield from self.table.rows(self.rows[start : start + ROWS_IN_A_CHUNK].tolist())

        schema = pa.schema({"checksum": pa.string()})
        table = cached_table("checksums", self.key, schema, lambda: [{"checksum": questions_checksum(rows())}])
        return table.rows([0])[0]["checksum"]

    @property
    def image_ids(self) -> list[str]:
        """The distinct images that the questions are on."""
        return pc.unique(self.column("image_id")).to_pylist()

    def read(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The questions at `indices`, which count within the selection."""
        table_rows = self.rows[list(indices)]
        return self.table.rows(table_rows.tolist())

    def without_yes_no(self) -> "Selection":
        """The questions whose answer is neither yes nor no."""
        is_yes_no = pc.is_in(self.column("answer"), pa.array(YES_NO)).to_numpy()
        return replace(self, rows=self.rows[~is_yes_no])

    def fraction(self, share: float, seed: int) -> "Selection":
        """A sample of at least one question, in the split's order. A larger one of the same seed contains it."""
        count = max(round(share * len(self.rows)), 1)
        shuffled = np.random.default_rng(seed).permutation(self.rows)
        return replace(self, rows=np.sort(shuffled[:count]))

    def shots(self, count: int, seed: int) -> "Selection":
        """A few-shot sample, without yes/no questions. A larger sample of the same seed contains it."""
        rows = self.without_yes_no().rows
        if count > len(rows):
            raise UserError(f"shots={count}, but {self.name} has only {len(rows):,} questions that are not yes/no.")
        shuffled = np.random.default_rng(seed).permutation(rows)
        return replace(self, rows=shuffled[:count])


class Splits:
    """The dataset's splits for each of MMF's three roles. With `held_out`, that share of train's images is val."""

    def __init__(self, splits: Mapping[str, object], held_out: float) -> None:
        self.held_out = held_out
        self.names = {role: _as_list(splits.get(role)) for role in ROLES}
        self._reject_test_splits("train", purpose="train on")
        self._reject_test_splits("val", purpose="pick a checkpoint with")
        if shared := self.shared_with_train("val"):
            raise UserError(f"splits.train and splits.val both have '{shared[0]}'.")
        if held_out and self.names["val"]:
            raise UserError("held_out and splits.val are both set. Keep one.")

    def shared_with_train(self, role: str) -> list[str]:
        """The families of splits that both `role` and train have."""
        return sorted(self._families("train") & self._families(role))

    def splits_of(self, role: str) -> list[str]:
        """The splits whose files hold the questions of `role`."""
        if role == "val" and self.held_out:
            return self.names["train"]
        return self.names[role]

    def select(self, source: QuestionSource, role: str) -> Selection | None:
        """The questions of `role`. None if it has no split, or if it is val and has no questions."""
        splits = self.splits_of(role)
        if not splits:
            return None
        table = source.questions(splits)
        if role == "val" and len(table) == 0:
            return None
        name = "+".join(splits)
        if role == "test" or not self.held_out:
            return Selection(name, table, np.arange(len(table)))

        column = table.arrow["image_id"]
        originals = source.originals(pc.unique(column).to_pylist())
        is_held_out = on_share_of_images(column, lambda images: max(1, round(self.held_out * images)), originals)
        if role == "val":
            selection = Selection("held_out", table, np.flatnonzero(is_held_out))
        else:
            selection = Selection(name, table, np.flatnonzero(~is_held_out))
        if len(selection.rows) == 0:
            raise UserError(f"held_out={self.held_out} leaves no image to train on.")
        return selection

    def _families(self, role: str) -> set[str]:
        """The role's splits without their suffixes: `val`, `val_balanced` and `val_all` share questions."""
        return {name.partition("_")[0] for name in self.names[role]}

    def _reject_test_splits(self, role: str, purpose: str) -> None:
        if test_splits := sorted(self._families(role).intersection(TEST_SPLITS)):
            raise UserError(f"splits.{role} has '{test_splits[0]}', but a test split is nothing to {purpose}.")


def _as_list(names: object) -> list[str]:
    """A config's null, one name or list of names, as a list."""
    if names is None:
        return []
    if isinstance(names, list):
        return [str(name) for name in names]
    return [str(names)]
