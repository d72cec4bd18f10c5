"""Runs compared on the same questions, group by group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.scoring.intervals import accuracy_interval, gain_interval

MOST_GROUPS = 10
LENGTHS = {5: "1-5", 7: "6-7", 9: "8-9", 11: "10-11", 13: "12-13", 16: "14-16"}  # By the longest, in words.
LONGER = "17+"


@dataclass(frozen=True)
class Cell:
    """One run's result on one group, in percent.

    The `gain` is over the first run; its interval resamples the same images for both.
    """

    accuracy: float
    interval: tuple[float, float] | None
    gain: float
    gain_interval: tuple[float, float] | None


@dataclass(frozen=True)
class Group:
    """All runs' results on one set of questions."""

    name: str
    questions: int
    cells: list[Cell]  # One for each run.


@dataclass(frozen=True)
class Breakdown:
    """The results for each group of one partition of the questions, such as by type."""

    title: str
    groups: list[Group]


def compare(name: str, soft_scores: NDArray[np.float64], images: Sequence[str]) -> Group:
    """The runs' results on one group, from `soft_scores` [runs, questions] and each question's image."""
    cells = []
    for number, scores in enumerate(soft_scores):
        gains = scores - soft_scores[0]
        cell = Cell(
            accuracy=100 * scores.mean(),
            interval=accuracy_interval(scores, images),
            gain=100 * gains.mean(),
            gain_interval=gain_interval(gains, images) if number else None,
        )
        cells.append(cell)
    return Group(name, len(images), cells)


def break_down(
    title: str, keys: Sequence[str], soft_scores: NDArray[np.float64], images: Sequence[str], order: Sequence[str] = ()
) -> Breakdown:
    """The runs' results for each value of `keys`, which has one for each question.

    The groups are those in `order`, or else the commonest. The rest come last, as one group.
    """
    names = order or [key for key, _ in Counter(keys).most_common(MOST_GROUPS)]
    masks = {name: np.array(keys) == name for name in names}
    masks["(other)"] = ~np.isin(keys, names)
    groups = []
    for name, in_group in masks.items():
        if in_group.any():
            group_images = np.array(images)[in_group].tolist()
            groups.append(compare(name, soft_scores[:, in_group], group_images))
    return Breakdown(title, groups)


def length_group(question: str) -> str:
    """The name of the question's group by its number of words, such as "6-7"."""
    length = len(question.split())
    for longest, name in LENGTHS.items():
        if length <= longest:
            return name
    return LONGER
