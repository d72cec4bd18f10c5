"""Fitting a model's head and combiner, once its weights have trained. No test question has a part in it.

Shape letters: N questions, C answers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.data.questions.matching import answer_key, own_score, question_key
from mmf_dpt.dpt.fitted_combiner import FittedCombiner, HeldOut, NamedScores, best_of
from mmf_dpt.dpt.fitted_head import FittedHead, HeadInputs
from mmf_dpt.dpt.scores import HEAD, LISTED, P1, P2, START
from mmf_dpt.files.cache import digest
from mmf_dpt.files.tables import Row
from mmf_dpt.model.confidence import FEWEST_PHOTOS, FEWEST_QUESTIONS, Confidence
from mmf_dpt.model.fits import Fit
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.pipeline import InputPipeline, own_choices
from mmf_dpt.model.shortlists import evidence_in
from mmf_dpt.sequences import batched

Indices = NDArray[np.int64]
# The named scores of a split's questions at some indices, by the model as it stands, with or without a tuned pass.
ScoreQuestions = Callable[[Indices, bool], Sequence[NamedScores]]

FOLDS = 5
ENOUGH_QUESTIONS = 800  # With fewer held out, cross-validation makes up the rest.
MOST_QUESTIONS = 2000
TARGETS_AT_A_TIME = 1024
SHOWN_AS = {
    START: "the model before the fit",
    LISTED: "a listed answer",
    HEAD: "the head",
    P1: "the tuned model",
    P2: "its verifier",
}


@dataclass(frozen=True)
class Labelled:
    """N questions with their answers, the checksums of their `photos`, and what the head's encoders make of them."""

    rows: Sequence[Row]
    photos: Sequence[str]
    inputs: HeadInputs | None

    def inputs_at(self, indices: Indices) -> HeadInputs | None:
        return self.inputs.select(torch.from_numpy(indices)) if self.inputs else None

    def each_once(self, indices: Indices) -> Indices:
        """Those of `indices` that repeat no earlier question on its photo, photo by photo in a random order."""
        first: dict[tuple[str, str], int] = {}
        for index in indices.tolist():
            first.setdefault((self.photos[index], question_key(self.rows[index]["question"])), index)
        return np.array([first[asked] for asked in sorted(first)], np.int64)


@dataclass(frozen=True)
class Judges:
    """The questions of a `split` at some `indices`, which may weigh the scores."""

    split: Labelled
    indices: Indices
    score: ScoreQuestions


@dataclass(frozen=True)
class FitPlan:
    """The head learns from all of `training`. Only a head that has not seen a question is judged by it."""

    training: Labelled
    validation: Judges | None
    set_aside: Judges | None  # Training's questions that the weights have not trained on.
    cross_validation: Judges  # Others of them.
    holds_out_questions: bool  # Or else whole photos.
    has_trained: bool  # Whether this run has updated the weights.


@dataclass(frozen=True)
class FitResult:
    """The new `fit` with its `confidence`, and the `held_out` questions that decided both."""

    fit: Fit
    confidence: Confidence
    held_out: Sequence[HeldOut]
    offered: Sequence[str]  # The names of the scores that could have had a weight.
    has_learnt: bool  # Whether a score counts that tells more than which answers are common.

    def __str__(self) -> str:
        weights = dict.fromkeys([START, *self.offered], 0.0) | dict(self.fit.combiner.weights)
        shown = ", ".join(f"{SHOWN_AS.get(name, name)} {weight:.2f}" for name, weight in weights.items())
        return f"The scores' weights, from {len(self.held_out):,} held-out questions: {shown}."


def sparse_targets(pipeline: InputPipeline, rows: Sequence[Row]) -> Tensor:
    """Each answer's soft score [N, C]."""
    return torch.cat([pipeline.encode_targets(chunk).to_sparse() for chunk in batched(rows, TARGETS_AT_A_TIME)])


def fit_model(model: VqaModel, plan: FitPlan, seed: int, earlier: FittedCombiner | None = None) -> FitResult:
    """A fit to follow the `model`'s own. With too few held-out questions it keeps any `earlier` combiner."""
    training = plan.training
    targets = sparse_targets(model.pipeline, training.rows) if training.rows else torch.zeros(0, len(model.answers))

    def fit_without(left_out: Indices) -> Fit:
        kept = np.setdiff1d(np.arange(len(training.rows)), left_out)
        inputs = training.inputs_at(kept) if len(kept) else None
        head = FittedHead.fit(inputs, targets.index_select(0, torch.from_numpy(kept)), seed) if inputs else None
        return Fit(model.answers, head, FittedCombiner())

    whole = fit_without(np.zeros(0, np.int64))
    held_out: list[HeldOut] = []
    if plan.validation:
        held_out += _judged(model, whole, plan.validation, MOST_QUESTIONS, with_tuned=True)
    if plan.set_aside:
        held_out += _judged(model, fit_without(plan.set_aside.indices), plan.set_aside, MOST_QUESTIONS, with_tuned=True)
    for left_out, judges in _folds(plan):
        if (missing := ENOUGH_QUESTIONS - len(held_out)) > 0:
            held_out += _judged(model, fit_without(left_out), judges, missing, with_tuned=not plan.has_trained)

    names = [*_fitted_names(model, whole), *_tuned_names(model)]
    if earlier and len(held_out) < FEWEST_QUESTIONS:
        return FitResult(replace(whole, combiner=earlier), Confidence(), held_out, names, has_learnt=True)
    combiner = FittedCombiner.fit(held_out, names)
    judged_by_all = [row for row in held_out if row.scores.keys() >= combiner.weights.keys()]
    commonest = answer_key(model.answers[int(targets.sum(0).to_dense().argmax())])
    has_learnt = bool(model.fits) or _has_learnt(combiner, held_out, commonest)
    return FitResult(
        replace(whole, combiner=combiner), _calibrate(combiner, judged_by_all), held_out, names, has_learnt
    )


def _fitted_names(model: VqaModel, fit: Fit) -> list[str]:
    return [name for name, is_there in ((LISTED, model.options.writes), (HEAD, fit.head is not None)) if is_there]


def _tuned_names(model: VqaModel) -> list[str]:
    """The scores that take a pass of the tuned model. Without a decoder, p1 is what the first fit starts from."""
    has_own_p1 = model.is_tuned and model.has_decoder
    return [*([P1] if has_own_p1 else []), *([P2] if model.options.reranks else []), *model.options.scores]


def folds_of(units: Sequence[str]) -> Indices:
    """Each question's fold, given the checksum of what must stay in one: its photo's, or its own."""
    return np.unique(np.array(units), return_inverse=True)[1] % FOLDS


def _folds(plan: FitPlan) -> Iterator[tuple[Indices, Judges]]:
    """For each fold, the training questions that its head must not see, and those that it is judged on."""
    training = plan.training
    units = [
        digest([photo, question_key(row["question"])]) if plan.holds_out_questions else photo
        for photo, row in zip(training.photos, training.rows, strict=True)
    ]
    folds = folds_of(units)
    for fold in range(FOLDS):
        left_out = np.flatnonzero(folds == fold)
        judged = np.intersect1d(left_out, plan.cross_validation.indices)
        if len(judged) and len(left_out) < len(units):
            yield left_out, replace(plan.cross_validation, indices=judged)


def _judged(model: VqaModel, fit: Fit, judges: Judges, most: int, with_tuned: bool) -> list[HeldOut]:
    """Up to so many of the `judges`, with the scores of the model and of a `fit` that has not seen them."""
    split = judges.split
    indices = split.each_once(judges.indices)[:most]
    if not len(indices):
        return []
    scores = judges.score(indices, with_tuned and bool(_tuned_names(model)))
    choices = own_choices(split.rows[index]["choices"] for index in indices.tolist())
    completed = fit.scores(scores, split.inputs_at(indices), model.allowed_keys(), choices)
    return [
        HeldOut(own, partial(own_score, split.rows[index]), split.photos[index], bool(split.rows[index]["choices"]))
        for own, index in zip(completed, indices.tolist(), strict=True)
    ]


def _has_learnt(combiner: FittedCombiner, held_out: Sequence[HeldOut], commonest: str) -> bool:
    counting = {name for name, weight in combiner.weights.items() if weight > 0}
    if counting - {START, LISTED, HEAD}:
        return True
    return (
        HEAD in counting
        and sum(row.credit(best_of(row.scores[HEAD] or {"": 0})) - row.credit(commonest) for row in held_out) > 0
    )


def _calibrate(combiner: FittedCombiner, held_out: Sequence[HeldOut]) -> Confidence:
    """Where several answers are right, the combiner's probability of one is less than its chance to be right."""
    if len(held_out) < FEWEST_QUESTIONS or len({row.photo for row in held_out}) < FEWEST_PHOTOS:
        return Confidence()
    evidence = evidence_in(combiner([row.scores for row in held_out]), [row.has_choices for row in held_out])
    return Confidence.fit(evidence.double().numpy(), combiner.credits(held_out))
