"""What training and scoring share: loading a split's batches, cutting them to a budget, and running the model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from math import inf
from typing import TypeVar

import numpy as np
import torch
from mmf.common.batch_collator import BatchCollator
from mmf.common.registry import registry
from mmf.common.report import Report
from mmf.common.sample import SampleList
from mmf.datasets.base_dataset import BaseDataset
from mmf.utils.distributed import get_rank, get_world_size
from numpy.typing import NDArray
from torch import distributed, nn

from mmf_dpt.console import ProgressBar
from mmf_dpt.mmf_compat.defaults import OUR_MODELS
from mmf_dpt.mmf_compat.trainer import HostTrainer
from mmf_dpt.model.budget import Budget, Halving
from mmf_dpt.modules.precision import Precision
from mmf_dpt.plugins.datasets.dataset import BatchedDataset, ImageQuestions, collate
from mmf_dpt.plugins.models.dpt import DptModel
from mmf_dpt.sequences import batched
from mmf_dpt.training.batches import Cut
from mmf_dpt.training.meetings import in_step
from mmf_dpt.training.stopping import signal_proof_loader

Result = TypeVar("Result")
Batches = AbstractContextManager[Iterator[SampleList]]

SMALLER_QUESTION = (
    "Lower model_config.dpt.candidates or a chat model's backbone.max_pixels, or set training.precision=bf16."
)


class PassTrainer(HostTrainer):
    """MMF's trainer, with passes over any questions of its `datasets`, which are by role."""

    device: torch.device
    precision: Precision
    datasets: dict[str, BaseDataset]
    seed: int
    num_updates: int

    def run(self, model: nn.Module, batch: SampleList) -> Report:
        """One forward pass, in the run's precision."""
        batch = self.datasets[batch.dataset_type].prepare_batch(batch)
        answers = registry.get(f"{batch.dataset_name}_num_final_outputs", no_warning=True)
        lacks_targets = self.config.model not in OUR_MODELS and "targets" not in batch and not model.training
        if lacks_targets and answers:  # UNITER and ViLT compute their loss on an unlabelled split too.
            batch.targets = torch.zeros(batch.get_batch_size(), answers, device=self.device)
        with self.precision.autocast():
            report = Report(batch, model(batch))
        if lacks_targets and answers:
            report.losses = {}
        if "answer" not in report and "scores" in report:  # Another's model, for the official metrics.
            report.answer = report.mlm_answer = report.scores.argmax(-1)
        return report

    def batches(self, dataset: BaseDataset, batches: Iterable[list[int]]) -> Batches:
        """A loader of the dataset's `batches` of indices."""
        return signal_proof_loader(
            dataset,
            batch_sampler=batches,
            collate_fn=BatchCollator(dataset.dataset_name, dataset.dataset_type),
            num_workers=self.config.training.num_workers,
            pin_memory=self.config.training.pin_memory and self.device.type == "cuda",
        )

    def cut_by_budget(self, dataset: BaseDataset, section: str, questions: float = inf) -> Cut | None:
        """By the budget in this `section` of the config. None if the backbone holds nothing for a photo."""
        if not (isinstance(dataset, ImageQuestions) and dataset.pipeline.processor.photo_tokens):
            return None
        options = self.config[section]
        photo_tokens = dataset.pipeline.processor.photo_tokens
        budget = Budget.of(photo_tokens, self.device, options.batch_photos, options.batch_tokens)
        return partial(dataset.cut, budget, questions)

    def scoring_batches(self, dataset: BaseDataset, indices: Sequence[int]) -> list[list[int]]:
        """The questions at `indices`, as one process scores them."""
        share = max(self.config.training.batch_size // get_world_size(), 1)
        if self.device.type == "cuda" and isinstance(self.model, DptModel):
            share = max(share, self.model.gpu_eval_batch_size)
        size = self.config.evaluation.batch_size or share
        cut = self.cut_by_budget(dataset, "evaluation", size)
        return [list(indices[stretch]) for stretch in cut(indices)] if cut else list(batched(indices, size))

    @torch.no_grad()
    def score_questions(
        self,
        dataset: BaseDataset,
        indices: Sequence[int],
        work: Callable[[SampleList], Iterable[Result]],
        bar: ProgressBar,
    ) -> list[Result]:
        """What `work` on their batches gives for the questions at `indices`, in that order.

        All processes call it together. Each takes one stretch, and gets the results of all.
        A batch for which memory runs out is built again in halves.
        """
        processes = get_world_size()
        first, end = (len(indices) * rank // processes for rank in (get_rank(), get_rank() + 1))
        plan = self.scoring_batches(dataset, indices[first:end])
        halving = Halving(SMALLER_QUESTION)
        done_at_the_end = bar.done + len(indices)

        def work_on(whole: SampleList, size: int, part: Sequence[int]) -> list[Result]:
            return list(work(whole if len(part) == size else collate(dataset, part)))

        results: list[Result] = []
        self.model.eval()
        with self.batches(dataset, plan) as batches:
            for own in in_step(plan, self.device, self.config.distributed.timeout_seconds):
                results += chain(*halving.run(partial(work_on, next(batches), len(own)), own))
                bar.advance(min(len(own) * processes, done_at_the_end - bar.done))
        self.model.train()
        gathered = [results] * processes
        if processes > 1:
            distributed.all_gather_object(gathered, results)
        return list(chain(*gathered))


def images_of(dataset: BaseDataset) -> NDArray[np.integer]:
    """For each question, a number that it shares with those that are to be scored together."""
    groups = dataset.image_groups if isinstance(dataset, BatchedDataset) else None
    return np.arange(len(dataset)) if groups is None else groups.images


def by_image(dataset: BaseDataset) -> list[int]:
    """The indices of all questions, in the order in which they are scored."""
    return images_of(dataset).argsort(kind="stable").tolist()
