"""What follows the last update: the fit or the calibration, on questions that no weight has learned from."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from mmf.common.sample import SampleList
from mmf.datasets.base_dataset import BaseDataset
from numpy.typing import NDArray

from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.dpt.fitted_combiner import NamedScores
from mmf_dpt.dpt.memory import MOST_REMEMBERED
from mmf_dpt.evaluation.fitting import FitPlan, Indices, Judges, fit_model
from mmf_dpt.model.confidence import FEWEST_PHOTOS, FEWEST_QUESTIONS, Confidence
from mmf_dpt.model.module import VqaModel
from mmf_dpt.plugins.datasets.dataset import ImageQuestions
from mmf_dpt.plugins.datasets.held_out import val_is_a_test
from mmf_dpt.plugins.trainer.passes import PassTrainer, by_image
from mmf_dpt.training.meetings import from_the_first_process

TITLE = "Scoring held-out questions"


def finish_model(trainer: PassTrainer) -> bool:
    """Give the trainer's `DptModel` its confidence and any fit. Returns false if that has learnt nothing."""
    model: VqaModel = trainer.model.vqa
    training = trainer.datasets["train"]
    trainer.model.is_tuning = False
    if model.options.gap.only_attention:
        return True
    has_learnt = True
    reason = ""
    if model.options.is_fitted:
        has_learnt = _fit(trainer, training)
    else:
        set_aside = training.set_aside if isinstance(training, ImageQuestions) else None
        _fill_stored_memory(trainer, training)
        model.confidence = _calibrated(trainer, set_aside or trainer.datasets.get("val"))
        if set_aside:
            _fill_stored_memory(trainer, set_aside, len(training))
        if not model.confidence.is_calibrated:
            reason = f": no {FEWEST_QUESTIONS} questions on {FEWEST_PHOTOS} photos are held out for it"
    notice(f"The confidence is {model.confidence}{reason}.")
    return has_learnt


def _calibrated(trainer: PassTrainer, dataset: BaseDataset | None) -> Confidence:
    """The confidence of p1 + p2."""
    if not (isinstance(dataset, ImageQuestions) and (is_fit := dataset.fit_to_calibrate()).any()):
        return Confidence()

    def evidence_and_scores(batch: SampleList) -> Iterator[list[float]]:
        report = trainer.run(trainer.model, batch)
        for evidence, row in zip(report.evidence.tolist(), dataset.scored_rows(report), strict=True):
            yield [*evidence, row["correct"]]

    indices = [index for index in by_image(dataset) if is_fit[index]]
    trainer.model.only_answers = trainer.config.evaluation.prune
    with ProgressBar(TITLE, len(indices)) as bar:
        rows = np.array(trainer.score_questions(dataset, indices, evidence_and_scores, bar))
    return Confidence.fit(rows[:, :-1], rows[:, -1])


def _fit(trainer: PassTrainer, training: ImageQuestions) -> bool:
    """An inherited fit stays before the new one, unless the run's table has the questions that it came from."""
    model: VqaModel = trainer.model.vqa
    replaces = model.pipeline.info.inherited.is_within(training.shared.own_record)
    earlier = model.fits[-1].combiner if replaces and len(model.fits) == 1 else None
    if replaces:
        model.fits = []
    result = fit_model(model, _plan(trainer, training), trainer.seed, earlier)
    fit, model.confidence = from_the_first_process((result.fit, result.confidence))  # Their rounding may differ.
    model.fits = [*model.fits, fit]
    notice(str(result))
    return result.has_learnt


def _plan(trainer: PassTrainer, training: ImageQuestions) -> FitPlan:
    model: VqaModel = trainer.model.vqa
    info = model.pipeline.info
    shared = training.shared
    score = partial(_score, trainer)
    whole = shared.labelled(training.with_set_aside)

    validation = set_aside = None
    if training.set_aside:
        indices = np.arange(len(training), len(whole.rows))
        set_aside = Judges(whole, indices, partial(score, training.set_aside, len(training)))
    elif (val := trainer.datasets.get("val")) and not val_is_a_test(trainer.config):
        _, is_trained = shared.trained_on(val.questions, info.trained_on)
        validation = Judges(shared.labelled(val.questions), np.flatnonzero(~is_trained), partial(score, val, 0))

    has_trained = trainer.num_updates > 0
    start_has_trained = has_trained and (not model.has_decoder or any(fit.needs_tuned_scores for fit in model.fits))
    is_on_inherited_photo, is_inherited = shared.trained_on(training.questions, info.inherited)
    is_known = (is_inherited if training.holds_out_questions else is_on_inherited_photo) | start_has_trained
    cross_validation = Judges(whole, np.flatnonzero(~is_known), partial(score, training, 0))
    return FitPlan(whole, validation, set_aside, cross_validation, training.holds_out_questions, has_trained)


def _score(
    trainer: PassTrainer, dataset: ImageQuestions, first: int, indices: Indices, with_tuned: bool
) -> list[NamedScores]:
    """The scores of the `dataset`'s questions at `indices`, in which its own count from `first`."""
    indices = indices - first
    dataset.require_images(indices)

    def score(batch: SampleList) -> list[NamedScores]:
        with trainer.precision.autocast():
            return trainer.model.vqa.shortlists(trainer.model.inputs(dataset.prepare_batch(batch)), with_tuned).scores

    with ProgressBar(TITLE, len(indices)) as bar:
        return trainer.score_questions(dataset, indices.tolist(), score, bar)


def _fill_stored_memory(trainer: PassTrainer, dataset: BaseDataset, taken: int = 0) -> None:
    """In a stopped run of release 2, add a split to the memory, or an even sample if `taken` leave no room."""
    dpt = trainer.model.dpt
    count = min(len(dataset), MOST_REMEMBERED - taken)
    if count < 1 or dpt.memory is None:
        return

    def features_and_targets(batch: SampleList) -> Iterator[tuple[NDArray[Any], ...]]:
        inputs = trainer.model.inputs(dataset.prepare_batch(batch))
        with trainer.precision.autocast():
            output = dpt.scorer.read_prompts(dpt.prepare(inputs.prompts, inputs.images))
        return zip(dpt.memory.features(output).cpu().numpy(), inputs.targets.cpu().numpy(), strict=True)

    order = by_image(dataset)
    sample = [order[number * len(dataset) // count] for number in range(count)]
    with ProgressBar("Filling the memory", count) as bar:
        rows = trainer.score_questions(dataset, sample, features_and_targets, bar)
    dpt.memory.add(*(torch.from_numpy(np.stack(column)).to(trainer.device) for column in zip(*rows, strict=True)))
