"""Grounding metrics, against GQA's scene graphs. Boxes are x1, y1, x2, y2, as shares of the image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.data.datasets.scene_graphs import Objects
from mmf_dpt.data.images.regions import PATCHES, Regions
from mmf_dpt.declarations.words import singular, split_words
from mmf_dpt.scoring.scores import MetricValue, Scores, percent

# The values of k in recall@k.
RANKS = (1, 5, 10)

# A region matches an object from this intersection over union on.
MIN_IOU = 0.5

# An attended box lies on an object if this share of its area is inside the object's box.
MIN_SHARE_INSIDE = 0.5

Boxes = NDArray[np.floating]


def _areas(boxes: Boxes) -> NDArray[np.floating]:
    """The areas [...] of `boxes` [..., 4]. A box whose corners are the wrong way round has none."""
    sides = boxes[..., 2:] - boxes[..., :2]
    return sides.clip(min=0).prod(-1)


def _intersections(first: Boxes, second: Boxes) -> NDArray[np.floating]:
    """The area [M, N] that each of `first` [M, 4] shares with each of `second` [N, 4]."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    return _areas(np.concatenate([top_left, bottom_right], axis=-1))


def _matches(boxes: Boxes, object_boxes: Boxes) -> NDArray[np.bool_]:
    """Whether each of `boxes` [M, 4] matches one of the `object_boxes` [N, 4]."""
    intersections = _intersections(boxes, object_boxes)
    unions = _areas(boxes)[:, None] + _areas(object_boxes) - intersections
    return ((intersections > 0) & (intersections >= MIN_IOU * unions)).any(1)


@dataclass(frozen=True)
class Query:
    """An object's name, to be found among the regions of an image."""

    image_id: str
    name: str
    hits: frozenset[int]  # The regions that match an object of that name.


def queries(image: Regions, objects: Objects, max_regions: int) -> Iterator[Query]:
    """A query for each distinct object name that one of the image's first `max_regions` regions matches.

    A patch is too small to match an object's box. It counts if it lies on the object.
    """
    region_boxes = image.first(max_regions).boxes / [image.width, image.height, image.width, image.height]
    is_hit = lies_on if image.detector == PATCHES else _matches
    for name, object_boxes in objects.items():
        if hits := np.flatnonzero(is_hit(region_boxes, object_boxes)).tolist():
            yield Query(image.image_id, name, frozenset(hits))


def recall(asked: Sequence[Query], rankings: Sequence[Sequence[int]]) -> Scores:
    """Recall@k of the queries `asked`, for each k in `RANKS`. `rankings` has each one's regions, likeliest first."""
    metrics = {}
    for k in RANKS:
        scores = []
        for query, ranking in zip(asked, rankings, strict=True):
            is_hit = any(region in query.hits for region in ranking[:k])
            scores.append(float(is_hit))
        metrics[f"recall@{k}"] = percent(scores)
    return Scores(len(asked), metrics, unit="queries")


def _singular_words(text: str) -> str:
    """The text's words in the singular, with a space at each end, so that `in` matches whole words."""
    words = [singular(word.removesuffix("'s")) for word in split_words(text)]
    return f" {' '.join(words)} "


def named_boxes(question: str, objects: Objects) -> Boxes:
    """The boxes [N, 4] of the `objects` that `question` names."""
    words = _singular_words(question)
    named = [boxes for name, boxes in objects.items() if _singular_words(name) in words]
    return np.concatenate(named) if named else np.zeros((0, 4))


def lies_on(boxes: Boxes, object_boxes: Boxes) -> NDArray[np.bool_]:
    """Whether each of `boxes` [M, 4] lies on one of the `object_boxes` [N, 4]."""
    area_inside = _intersections(boxes, object_boxes).max(1)
    return (area_inside > 0) & (area_inside >= MIN_SHARE_INSIDE * _areas(boxes))


def attention_hit_rate(
    questions: Sequence[Mapping[str, str]], foci: Boxes, graphs: Mapping[str, Objects]
) -> MetricValue:
    """How often a question's most attended box, of `foci` [N, 4], lies on an object that the question names."""
    scores = []
    for question, attended_box in zip(questions, foci, strict=True):
        named = named_boxes(question["question"], graphs.get(question["image_id"], {}))
        if len(named):
            scores.append(float(lies_on(attended_box[None], named).item()))
    return percent(scores, "questions that name an object of a scene graph")
