"""How long a run will take, from a few of its batches on this machine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np
import torch
from mmf.datasets.base_dataset import BaseDataset

from mmf_dpt.dpt.fitted_head import FittedHead
from mmf_dpt.evaluation.fitting import ENOUGH_QUESTIONS, FOLDS, MOST_QUESTIONS, sparse_targets
from mmf_dpt.plugins.datasets.dataset import ImageQuestions
from mmf_dpt.plugins.models.dpt import DptModel
from mmf_dpt.plugins.trainer.passes import by_image
from mmf_dpt.plugins.trainer.trainer import DptTrainer

TIMED_BATCHES = 3  # After one that warms up.
TIMED_QUESTIONS = 2000  # Of the head's fit.


def seconds_for_each_step(trainer: DptTrainer, processes: int) -> dict[str, float]:
    """For a loaded `trainer`, whose weights this changes. A run that stops early takes less."""
    seconds = {}
    updates = range(trainer.num_updates, trainer.max_updates)
    if updates:
        seconds[f"{len(updates):,} updates"] = len(updates) * _seconds_for_an_update(trainer, updates) / processes
    scored = [trainer.datasets[role] for role in ("val", "test") if trainer.roles.get(role)]
    questions = sum(map(len, scored))
    if trainer.val_loader and updates:
        questions += len(trainer.val_loader) * max(len(updates) // trainer.evaluation_interval, 1)

    is_fitted = isinstance(trainer.model, DptModel) and trainer.model.vqa.options.is_fitted
    if is_fitted and "train" in trainer.roles:
        held_out = min(len(trainer.val_loader or ()), MOST_QUESTIONS)
        questions += max(held_out, min(len(trainer.datasets["train"]), ENOUGH_QUESTIONS))
        heads = 3 if held_out >= ENOUGH_QUESTIONS else 3 + FOLDS // 2
        seconds["fitting"] = heads * _seconds_for_a_head(trainer.datasets["train"])
    if dataset := next(filter(None, [*scored, trainer.val_loader]), None):
        seconds[f"answering {questions:,} questions"] = (
            questions * _seconds_for_a_question(trainer, dataset) / processes
        )
    return seconds


def _seconds_for_an_update(trainer: DptTrainer, updates: range) -> float:
    timed = updates[: 1 + TIMED_BATCHES]
    trainer.model.train()
    with trainer.training_batches(timed) as batches:
        times = [_seconds_for(partial(trainer.update, update, batches)) for update in timed]
    return _mean_once_warm(times)


@torch.no_grad()
def _seconds_for_a_question(trainer: DptTrainer, dataset: BaseDataset) -> float:
    timed = trainer.scoring_batches(dataset, by_image(dataset))[: 1 + TIMED_BATCHES]
    if isinstance(dataset, ImageQuestions):
        dataset.require_images(np.concatenate(timed))
    trainer.model.eval()
    with trainer.batches(dataset, timed) as batches:
        times = [_seconds_for(lambda: trainer.run(trainer.model, next(batches))) / len(indices) for indices in timed]
    return _mean_once_warm(times)


def _seconds_for_a_head(training: ImageQuestions) -> float:
    sample = training.shared.labelled(replace(training.questions, rows=training.questions.rows[:TIMED_QUESTIONS]))
    if sample.inputs is None:
        return 0.0
    fit = partial(FittedHead.fit, sample.inputs, sparse_targets(training.pipeline, sample.rows), seed=0)
    return _seconds_for(fit) * max(len(training) / TIMED_QUESTIONS, 1)


def _seconds_for(step: Callable[[], object]) -> float:
    start = perf_counter()
    step()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter() - start


def _mean_once_warm(times: list[float]) -> float:
    warm = times[1:] or times
    return sum(warm) / len(warm)
