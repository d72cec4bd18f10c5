"""Our trainer's part in fitting a model's head and combiner: which questions are held out, and their scores."""

from functools import partial
from typing import Any

import numpy as np
import torch
from mmf.common.sample import SampleList
from mmf.utils.distributed import get_rank, get_world_size
from torch import distributed

from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.dpt.fitted_combiner import NamedScores
from mmf_dpt.evaluation.fitting import FitPlan, Indices, Judges, fit_model
from mmf_dpt.model.module import VqaModel
from mmf_dpt.plugins.datasets.dataset import ImageQuestions
from mmf_dpt.plugins.datasets.held_out import val_is_a_test
from mmf_dpt.plugins.trainer.passes import ScoringPasses, cut_by_budget
from mmf_dpt.training.batches import in_batches


def fit_after_training(trainer: Any, training: ImageQuestions, batch_size: int) -> bool:
    """Give the trainer's model its fit and confidence. Returns whether the fit has learnt anything.

    An inherited fit stays before the new one, unless the run's table has the questions that it came from.
    """
    model: VqaModel = trainer.model.vqa
    inherited = model.pipeline.info.inherited
    replaces = inherited.is_within(training.shared.own_record)
    earlier = model.fits[-1].combiner if replaces and len(model.fits) == 1 else None
    if replaces:
        model.fits = []
    model.eval()
    plan = _plan(trainer, training, batch_size)
    result = fit_model(model, plan, trainer.seed, earlier)
    decided: list[Any] = [result.fit, result.confidence]
    if get_world_size() > 1:  # Their rounding may differ.
        distributed.broadcast_object_list(decided)
    fit, confidence = decided
    model.fits = [*model.fits, fit]
    model.confidence = confidence
    model.train()
    notice(str(result))
    return result.has_learnt


def _plan(trainer: Any, training: ImageQuestions, batch_size: int) -> FitPlan:
    model: VqaModel = trainer.model.vqa
    info = model.pipeline.info
    shared = training.shared
    score = partial(_score, trainer, batch_size)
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


@torch.no_grad()
def _score(
    trainer: Any, batch_size: int, dataset: ImageQuestions, first: int, indices: Indices, with_tuned: bool
) -> list[NamedScores]:
    """The scores of the `dataset`'s questions at `indices`, in which its own count from `first`."""
    indices = indices - first
    dataset.require_images(indices)
    own = np.array_split(indices, get_world_size())[get_rank()].tolist()
    plan = in_batches(own, batch_size, cut_by_budget(trainer, dataset, "evaluation", batch_size))

    def score(batch: SampleList) -> list[NamedScores]:
        with trainer.precision.autocast():
            return trainer.model.vqa.shortlists(trainer.model.inputs(dataset.prepare_batch(batch)), with_tuned).scores

    scores: list[NamedScores] = []
    with ProgressBar("Scoring held-out questions", len(own)) as bar, trainer.batches(dataset, plan) as batches:
        for part in ScoringPasses(trainer, dataset)(score, plan, batches):
            scores += part
            bar.advance(len(part))
    gathered = [scores] * get_world_size()
    if len(gathered) > 1:
        distributed.all_gather_object(gathered, scores)
    return [each for part in gathered for each in part]
