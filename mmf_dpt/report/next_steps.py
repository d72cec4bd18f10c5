"""What a user can act on: the questions that fail, the confidence to trust, and the labels to look at again."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.questions.matching import question_key
from mmf_dpt.dpt.fitted_head import HeadInputs
from mmf_dpt.evaluation.fitting import Labelled
from mmf_dpt.evaluation.labels import Suspect, suspect_labels
from mmf_dpt.files.tables import Row
from mmf_dpt.model.head_encoders import photo_vectors
from mmf_dpt.model.options import parse_model_options
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.tower_cache import TowerCache
from mmf_dpt.modules.precision import Precision, choose_device
from mmf_dpt.report.statistics import Group, compare
from mmf_dpt.scoring.intervals import Interval, accuracy_interval
from mmf_dpt.sequences import distinct

# A checklist's questions are each asked so often, and together are at least this share of the rows.
FEWEST_REPEATS = 3
CHECKLIST_SHARE = 0.5
MOST_CHECKLIST_QUESTIONS = 200
WANTED_ACCURACIES = (80.0, 90.0, 95.0, 99.0)
FEWEST_KEPT = 20  # Fewer answers are all right by luck.
SUSPECT_SHARE = 0.1
MOST_SUSPECTS = 2000


def by_question(rows: Sequence[Row], scores: NDArray[np.float64]) -> list[Group]:
    """The runs' `scores` [runs, rows] on each question of a checklist, the first run's worst first. Else nothing."""
    places = defaultdict(list)
    for place, row in enumerate(rows):
        places[question_key(row["question"])].append(place)
    counts = Counter({key: len(own) for key, own in places.items() if len(own) >= FEWEST_REPEATS})
    repeated = [places[key] for key, _ in counts.most_common(MOST_CHECKLIST_QUESTIONS)]
    if sum(map(len, repeated)) < CHECKLIST_SHARE * len(rows):
        return []
    groups = [
        compare(rows[own[0]]["question"], scores[:, own], [rows[place]["image_id"] for place in own])
        for own in repeated
    ]
    return sorted(groups, key=lambda group: group.cells[0].accuracy)


@dataclass(frozen=True)
class Threshold:
    """The answers of at least this `confidence` are a `share` of all, and have this `accuracy`. Both are in percent."""

    confidence: float
    share: float
    accuracy: float
    interval: Interval | None

    @classmethod
    def lowest_for(
        cls, wanted: float, confidences: NDArray[np.float64], scores: NDArray[np.float64], images: Sequence[str]
    ) -> "Threshold | None":
        """None if no confidence gives the `wanted` accuracy on enough answers."""
        order = np.argsort(-confidences, kind="stable")
        counts = np.arange(1, len(order) + 1)
        accuracies = 100 * scores[order].cumsum() / counts
        ends_a_tie = np.append(np.diff(confidences[order]) < 0, True)
        reaches = np.flatnonzero(ends_a_tie & (accuracies >= wanted) & (counts >= min(FEWEST_KEPT, len(order))))
        if not len(reaches):
            return None
        kept = order[: reaches[-1] + 1]
        interval = accuracy_interval(scores[kept], [images[place] for place in kept])
        return cls(confidences[kept[-1]], 100 * len(kept) / len(order), accuracies[reaches[-1]], interval)


@dataclass(frozen=True)
class LabelCheck:
    """The `suspects` among so many `checked` training rows."""

    checked: int
    suspects: list[Suspect]

    @classmethod
    def of(cls, saved: SavedModel, source: Custom) -> "LabelCheck":
        """Of the rows of `source` that the model, which has a fitted head, has trained on."""
        pipeline = InputPipeline(parse_model_options(saved.pinned_options()), saved.info)
        rows = [row for row in source.all_questions() if row["answer"] is not None]
        photos = source.identities(sorted({row["image_id"] for row in rows}))
        rows = [row for row in rows if saved.info.trained_on.has_question(photos[row["image_id"]], row["question"])]
        if not rows:
            return cls(0, [])
        device = choose_device(None)
        image_ids, index = distinct((row["image_id"] for row in rows), lambda image: photos[image].pixels)
        vectors = []
        for encoder in pipeline.photo_encoders.values():
            cache = TowerCache(encoder, source.photos(), device, Precision(saved.precision, device).mixed_dtype)
            cache.require(image_ids, source)
            vectors.append(photo_vectors(cache.read(image_ids), index))
        inputs = HeadInputs(pipeline.question_encoder([pipeline.as_read(row["question"]) for row in rows]), vectors)
        suspects = suspect_labels(pipeline, Labelled(rows, [photos[row["image_id"]].pixels for row in rows], inputs))
        return cls(len(rows), suspects[: min(ceil(SUSPECT_SHARE * len(rows)), MOST_SUSPECTS)])
