"""How well regions are found, by the scene graphs. Boxes are x1, y1, x2, y2, as shares of the image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.data.datasets.scene_graphs import Objects
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.declarations.words import singular, split_words
from mmf_dpt.scoring.scores import MetricValue, Scores, percent

RANKS = (1, 5, 10)
LEAST_IOU = 0.5
LEAST_SHARE_INSIDE = 0.5

Boxes = NDArray[np.floating]


def _areas(boxes: Boxes) -> NDArray[np.floating]:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1)


def _overlaps(first: Boxes, second: Boxes) -> NDArray[np.floating]:
    """The area [M, N] that each of `first` [M, 4] shares with each of `second` [N, 4]."""
    corners = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    return _areas(np.concatenate(corners, axis=-1))


@dataclass(frozen=True)
class Query:
    image_id: str
    name: str
    hits: frozenset[int]  # The regions that match an object of that name.


def queries(image: Regions, objects: Objects, max_regions: int) -> Iterator[Query]:
    """One for each distinct name that some region matches."""
    regions = image.boxes[:max_regions] / ([image.width, image.height] * 2)
    for name, boxes in objects.items():
        shared = _overlaps(regions, boxes)
        matches = (shared > 0) & (shared >= LEAST_IOU * (_areas(regions)[:, None] + _areas(boxes) - shared))
        if hits := np.flatnonzero(matches.any(1)).tolist():
            yield Query(image.image_id, name, frozenset(hits))


def recall(asked: Sequence[Query], rankings: Sequence[Sequence[int]]) -> Scores:
    """`rankings` has each query's regions, the likeliest first."""
    pairs = list(zip(asked, rankings, strict=True))
    metrics = {f"recall@{k}": percent([bool(q.hits.intersection(best[:k])) for q, best in pairs]) for k in RANKS}
    return Scores(len(pairs), metrics, unit="queries")


def _singular_words(text: str) -> str:
    """With a space at each end, so that `in` matches whole words."""
    words = (singular(word.removesuffix("'s")) for word in split_words(text))
    return f" {' '.join(words)} "


def attention_hits(questions: Sequence[Mapping[str, str]], foci: Boxes, graphs: Mapping[str, Objects]) -> MetricValue:
    """How often a question's most attended box, of `foci` [N, 4], lies on an object that the question names."""
    hits = []
    for question, focus in zip(questions, foci[:, None], strict=True):
        text, objects = _singular_words(question["question"]), graphs.get(question["image_id"], {})
        if named := [boxes for name, boxes in objects.items() if _singular_words(name) in text]:
            inside = _overlaps(focus, np.concatenate(named)).max()
            hits.append(float(inside > 0 and inside >= LEAST_SHARE_INSIDE * _areas(focus)[0]))
    return percent(hits, "questions that name an object of a scene graph")
