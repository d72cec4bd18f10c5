"""Cutting a split's questions into the passes that memory allows, and going through those that score."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import inf
from typing import Any, TypeVar

from mmf.common.batch_collator import BatchCollator
from mmf.common.sample import SampleList

from mmf_dpt.model.budget import Budget, Halving
from mmf_dpt.plugins.datasets.dataset import BatchedDataset, ImageQuestions
from mmf_dpt.training.batches import Cut
from mmf_dpt.training.meetings import in_step

Result = TypeVar("Result")

SMALLER_QUESTION = (
    "Lower model_config.dpt.candidates or a chat model's backbone.max_pixels, or set training.precision=bf16."
)
SMALLER_PASS = (
    "There is not enough memory to train. Lower training.batch_tokens on BLIP or a chat model, or else lower "
    "training.batch_size and raise training.update_frequency as much. Neither changes what is learnt."
)


def cut_by_budget(trainer: Any, dataset: Any, section: str, questions: float = inf) -> Cut | None:
    """By the budget in this `section` of the config. None if the backbone holds nothing for a photo."""
    if not (isinstance(dataset, ImageQuestions) and dataset.pipeline.processor.photo_tokens):
        return None
    options = trainer.config[section]
    photo_tokens = dataset.pipeline.processor.photo_tokens
    budget = Budget.of(photo_tokens, trainer.device, options.batch_photos, options.batch_tokens)
    return partial(dataset.cut, budget, questions)


class ScoringPasses:
    """Does `work` on a dataset's batches. One for which memory runs out is built again in halves."""

    def __init__(self, trainer: Any, dataset: Any) -> None:
        self.trainer = trainer
        self.dataset = dataset
        self.halving = Halving(SMALLER_QUESTION)

    def __call__(
        self, work: Callable[[SampleList], Result], plan: Iterable[list[int]], batches: Iterator[SampleList]
    ) -> Iterator[Result]:
        """`batches` are those of the `plan`. All processes must call it together."""
        for indices in in_step(plan, self.trainer.device, self.trainer.config.distributed.timeout_seconds):
            yield from self.halving.run(partial(self._work_on, work, next(batches), len(indices)), indices)

    def _work_on(
        self, work: Callable[[SampleList], Result], whole: SampleList, size: int, indices: Sequence[int]
    ) -> Result:
        if len(indices) == size:
            return work(whole)
        dataset = self.dataset
        items = dataset.__getitems__(indices) if isinstance(dataset, BatchedDataset) else [dataset[n] for n in indices]
        return work(BatchCollator(dataset.dataset_name, dataset.dataset_type)(items))
