"""Runs compared on the same questions, group by group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.scoring.scores import interval

MOST_GROUPS = 10
LENGTHS = {5: "1-5", 7: "6-7", 9: "8-9", 11: "10-11", 13: "12-13", 16: "14-16"}  # By the longest, in words.
LONGER = "17+"


@dataclass(frozen=True)
class Cell:
    """In percent. The `gain` is over the first run; its interval resamples the same images for both."""

    accuracy: float
    interval: tuple[float, float] | None
    gain: float
    gain_interval: tuple[float, float] | None


@dataclass(frozen=True)
class Group:
    name: str
    questions: int
    cells: list[Cell]  # One for each run.


@dataclass(frozen=True)
class Breakdown:
    title: str
    groups: list[Group]


def compare(name: str, soft_scores: NDArray[np.float64], images: Sequence[str]) -> Group:
    """`soft_scores` is [runs, questions]."""
    cells = [
        Cell(
            100 * own.mean(), interval(own, images), 100 * (gain := own - soft_scores[0]).mean(), interval(gain, images)
        )
        for own in soft_scores
    ]
    return Group(name, len(images), cells)


def break_down(
    title: str, keys: Sequence[str], soft_scores: NDArray[np.float64], images: Sequence[str], order: Sequence[str] = ()
) -> Breakdown:
    """In the given `order`; or else the commonest groups, and the rest as one."""
    names = order or [key for key, _ in Counter(keys).most_common(MOST_GROUPS)]
    masks = {name: np.array(keys) == name for name in names} | {"(other)": ~np.isin(keys, names)}
    return Breakdown(
        title,
        [
            compare(name, soft_scores[:, own], np.array(images)[own].tolist())
            for name, own in masks.items()
            if own.any()
        ],
    )


def length_group(question: str) -> str:
    return next((name for longest, name in LENGTHS.items() if len(question.split()) <= longest), LONGER)
