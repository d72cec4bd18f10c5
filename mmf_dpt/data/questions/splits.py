"""Which questions a run trains on, selects checkpoints on, and is scored on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mmf_dpt.data.questions.answers import YES_NO
from mmf_dpt.data.questions.table import held_out
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import MappedTable

ROLES = ("train", "val", "test")
TEST_SPLITS = ("test", "testdev", "challenge", "submission")


class QuestionSource(Protocol):
    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""


@dataclass(frozen=True)
class Selection:
    """Some `rows` of a question table."""

    name: str
    table: MappedTable
    rows: NDArray[np.int64]

    def column(self, name: str) -> pa.ChunkedArray:
        """Rows that follow each other stay in the mapped file."""
        whole, rows = self.table.arrow[name], self.rows
        return whole.slice(rows[0], len(rows)) if len(rows) and (np.diff(rows) == 1).all() else whole.take(rows)

    @property
    def key(self) -> list[str]:
        """Stands for these questions in the keys of what is made from them."""
        return [self.table.key, hashlib.sha256(self.rows.tobytes()).hexdigest()]

    @property
    def image_ids(self) -> list[str]:
        return pc.unique(self.column("image_id")).to_pylist()

    def read(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        return self.table.rows(self.rows[list(indices)].tolist())

    def without_yes_no(self) -> "Selection":
        is_yes_no = pc.is_in(self.column("answer"), pa.array(YES_NO)).to_numpy()
        return replace(self, rows=self.rows[~is_yes_no])

    def fraction(self, share: float, seed: int) -> "Selection":
        """A sample of at least one question, in the split's order. A larger one of the same seed contains it."""
        sample = np.random.default_rng(seed).permutation(self.rows)[: max(round(share * len(self.rows)), 1)]
        return replace(self, rows=np.sort(sample))

    def shots(self, count: int, seed: int) -> "Selection":
        """A few-shot sample, without yes/no questions. A larger sample of the same seed contains it."""
        rows = self.without_yes_no().rows
        if count > len(rows):
            raise UserError(f"shots={count}, but {self.name} has only {len(rows):,} questions that are not yes/no.")
        return replace(self, rows=np.random.default_rng(seed).permutation(rows)[:count])


class Splits:
    """The dataset's splits for each of MMF's three roles. With `held_out`, that share of train's images is val."""

    def __init__(self, splits: Mapping[str, Any], held_out: float) -> None:
        self.held_out = held_out
        self.names = {role: _as_list(splits.get(role)) for role in ROLES}
        for role, purpose in (("train", "train on"), ("val", "pick a checkpoint with")):
            if tests := sorted(self._families(role) & {*TEST_SPLITS}):
                raise UserError(f"splits.{role} has '{tests[0]}', but a test split is nothing to {purpose}.")
        if shared := self.shared_with_train("val"):
            raise UserError(f"splits.train and splits.val both have '{shared[0]}'.")
        if held_out and self.names["val"]:
            raise UserError("held_out and splits.val are both set. Keep one.")

    def _families(self, role: str) -> set[str]:
        """`val`, `val_balanced` and `val_all` share questions."""
        return {name.partition("_")[0] for name in self.names[role]}

    def shared_with_train(self, role: str) -> list[str]:
        return sorted(self._families("train") & self._families(role))

    def files_of(self, role: str) -> list[str]:
        return self.names["train" if role == "val" and self.held_out else role]

    def select(self, source: QuestionSource, role: str) -> Selection | None:
        if not (names := self.files_of(role)):
            return None
        table, name = source.questions(names), "+".join(names)
        if role == "val" and not len(table):
            return None
        if role == "test" or not self.held_out:
            return Selection(name, table, np.arange(len(table)))
        rows = np.flatnonzero(held_out(table, self.held_out) == (role == "val"))
        if not len(rows):
            raise UserError(f"held_out={self.held_out} leaves no image to train on.")
        return Selection("held_out" if role == "val" else name, table, rows)


def _as_list(names: Any) -> list[str]:
    return [] if names is None else list(map(str, names)) if isinstance(names, list) else [str(names)]
