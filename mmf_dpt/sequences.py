"""Grouping the items of a sequence."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def distinct(items: Iterable[Item], key: Callable[[Item], Hashable]) -> tuple[list[Item], list[int]]:
    """The first of `items` with each `key`, and for every item the index of that one."""
    index_of: dict[Hashable, int] = {}
    firsts: list[Item] = []
    index = []
    for item in items:
        if key(item) not in index_of:
            index_of[key(item)] = len(firsts)
            firsts.append(item)
        index.append(index_of[key(item)])
    return firsts, index


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items. The last may be shorter."""
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch
