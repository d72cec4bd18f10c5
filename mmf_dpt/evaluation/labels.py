"""Where a labeller's time is best spent: on labels that are probably wrong, and on rows that the model doubts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, log
from typing import NamedTuple

import numpy as np
import torch

from mmf_dpt.console import track
from mmf_dpt.data.questions.matching import answer_key, own_score, question_key
from mmf_dpt.dpt.fitted_head import FittedHead
from mmf_dpt.evaluation.baselines import QUESTIONS_AT_A_TIME, best_answer
from mmf_dpt.evaluation.fitting import FOLDS, Indices, Labelled, folds_of, sparse_targets
from mmf_dpt.files.tables import Row
from mmf_dpt.model.pipeline import InputPipeline

# A row is worth this share of its doubt for each earlier one with the same question: their labels teach much the same.
REPEAT_FACTOR = 0.5
SMALLEST_DOUBT = 1e-6


class Doubt(NamedTuple):
    """The `chance` that the model's answer to an unlabelled `question` is wrong."""

    chance: float
    question: str


def labelling_order(doubts: Sequence[Doubt | None]) -> list[int]:
    """The rows' places, the most worth labelling first. Those without a doubt come last, in their own order."""
    earlier: Counter[str] = Counter()
    log_worth = [-inf] * len(doubts)
    doubted = [(doubt, place) for place, doubt in enumerate(doubts) if doubt]
    for doubt, place in sorted(doubted, key=lambda pair: -pair[0].chance):
        key = question_key(doubt.question)
        log_worth[place] = log(max(doubt.chance, SMALLEST_DOUBT)) + earlier[key] * log(REPEAT_FACTOR)
        earlier[key] += 1
    return sorted(range(len(doubts)), key=lambda place: -log_worth[place])


@dataclass(frozen=True)
class Suspect:
    """A `row` whose label the head scores lower than its own `answer`, by a `margin` from 0 to 1."""

    row: Row
    answer: str
    margin: float


def suspect_labels(pipeline: InputPipeline, training: Labelled) -> list[Suspect]:
    """Those that a head which has not seen their photo disagrees with, the most suspect first."""
    targets = sparse_targets(pipeline, training.rows)
    folds = folds_of(training.photos)
    suspects: list[Suspect] = []
    for fold in track(range(FOLDS), "Checking the labels", FOLDS):
        kept, left_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        inputs = training.inputs_at(kept)
        if inputs and len(kept) and len(left_out):
            head = FittedHead.fit(inputs, targets.index_select(0, torch.from_numpy(kept)), seed=fold)
            for start in range(0, len(left_out), QUESTIONS_AT_A_TIME):
                suspects += _disputed(pipeline, head, training, left_out[start : start + QUESTIONS_AT_A_TIME])
    return sorted(suspects, key=lambda suspect: -suspect.margin)


def _disputed(pipeline: InputPipeline, head: FittedHead, training: Labelled, indices: Indices) -> Iterator[Suspect]:
    rows = [training.rows[index] for index in indices]
    inputs = training.inputs_at(indices)
    assert inputs is not None
    predicted = head(inputs)
    of_the_labels = (predicted * (pipeline.encode_targets(rows) > 0)).amax(1)
    for row, scores, of_the_label in zip(rows, predicted, of_the_labels, strict=True):
        answer = best_answer(pipeline.names, row, scores)
        label = pipeline.names.label_by_key.get(answer_key(answer))
        if label is not None and not own_score(row, answer):
            yield Suspect(row, answer, float(scores[label] - of_the_label))
