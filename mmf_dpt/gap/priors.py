"""Each question's prior on words x regions, and its two marginals: computed once, and memory-mapped."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.backbones.interface import RegionBatch
from mmf_dpt.console import track
from mmf_dpt.data.images.regions import Regions, RegionStore
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.files.tables import Row, cached_table
from mmf_dpt.gap.batching import batch_phrases
from mmf_dpt.gap.grounder import Grounder
from mmf_dpt.gap.model import Priors

# Raise this when the same grounder comes to give other priors.
FORMAT_VERSION = 1
QUESTIONS_AT_A_TIME = 128

# Each is the bytes of a float16 array: [W, P], [W] and [P].
SCHEMA = pa.schema({name: pa.binary() for name in ("joint", "words", "regions")})


@torch.no_grad()
def ground_questions(grounder: Grounder, questions: Sequence[str], images: Sequence[Regions], most: int) -> list[Any]:
    """Each question's prior [W, P] on the first `most` regions of its image."""
    device, widths = next(grounder.parameters()).device, [len(question.split()) for question in questions]
    phrases = batch_phrases(grounder.tokenizer, questions).to(device)
    batch = RegionBatch(**{name: value.to(device) for name, value in vars(ImageBatcher(None, most)(images)).items()})
    priors = grounder.ground(phrases, batch, max(widths)).cpu().numpy()
    return [prior[:width, : len(image.boxes)] for prior, width, image in zip(priors, widths, images, strict=True)]


@dataclass(frozen=True)
class Grounding:
    """A trained grounder, which is loaded only if its priors are not in the cache, and the regions that it reads."""

    key: object
    load: Callable[[], Grounder]
    store: RegionStore
    max_regions: int


class PriorStore:
    """Of `questions`, each on its own image or on the one that `swapped` gives for that."""

    def __init__(self, grounding: Grounding, questions: Selection, swapped: Mapping[str, str]) -> None:
        self.store, count = grounding.store, len(questions.rows)

        def rows() -> Iterator[Row]:
            grounder = grounding.load().eval()
            for start in range(0, count, QUESTIONS_AT_A_TIME):
                asked = questions.read(range(start, min(start + QUESTIONS_AT_A_TIME, count)))
                images = self.store.read([swapped.get(row["image_id"], row["image_id"]) for row in asked])
                texts = [row["question"] for row in asked]
                yield from map(prior_parts, ground_questions(grounder, texts, images, grounding.max_regions))

        key = [FORMAT_VERSION, grounding.key, self.store.key, grounding.max_regions, questions.key, swapped]
        self._table = cached_table("priors", key, SCHEMA, lambda: track(rows(), f"Grounding {questions.name}", count))

    def read(self, indices: Sequence[int], image_ids: Sequence[str]) -> Priors:
        return batch_priors(self._table.rows(indices), self.store.read(image_ids))


def prior_parts(joint: Any) -> dict[str, bytes]:
    """A prior [W, P] as a row of SCHEMA."""
    parts = {"joint": joint, "words": joint.sum(1), "regions": joint.sum(0)}
    return {name: part.astype(np.float16).tobytes() for name, part in parts.items()}


def batch_priors(stored: Sequence[Row], images: Sequence[Regions]) -> Priors:
    rows = [[np.frombuffer(part, np.float16) for part in row.values()] for row in stored]
    size, width, count = len(rows), max(len(row[1]) for row in rows), max(len(row[2]) for row in rows)
    shapes = (size, width, count), (size, width), (size, count), (size, count, 4)
    joint, words, regions, boxes = (np.zeros(shape, np.float32) for shape in shapes)
    for at, (row, image) in enumerate(zip(rows, images, strict=True)):
        w, p = len(row[1]), len(row[2])
        joint[at, :w, :p], words[at, :w], regions[at, :p] = row[0].reshape(w, p), row[1], row[2]
        boxes[at, :p] = image.boxes[:p]
    return Priors(*map(torch.from_numpy, (joint, words, regions, boxes)))
