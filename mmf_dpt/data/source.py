"""What a dataset's files must offer to be trained on and scored."""

from collections.abc import Sequence
from typing import Protocol

from mmf_dpt.data.regions import RegionStore
from mmf_dpt.data.tables import MappedTable


class Source(Protocol):
    def require(self, splits: Sequence[str]) -> None:
        """Say at once everything that is missing to read these splits."""

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""

    def regions(self) -> RegionStore: ...
