"""Which questions each update sees: a pure function of the seed and the update's number.

Processes and accumulation steps only slice that global batch. So neither changes what is learned,
and a resumed run needs no sampler state.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np
from numpy.typing import NDArray

# Keeps the random streams of one seed apart.
_ORDER, _DRAWS, _DROPOUT = range(3)

BATCHES_SORTED_TOGETHER = 16

# Given some questions' indices: the stretches of those that each fit one pass.
Cut = Callable[[Sequence[int]], Sequence[slice]]


class Slice(list[int]):
    """Indices that know the `whole` batch, for a dataset whose examples are set against each other."""

    def __init__(self, indices: list[int], whole: list[int]) -> None:
        super().__init__(indices)
        self.whole = whole


@dataclass(frozen=True)
class MicroBatch:
    """One forward pass's slice of a global batch."""

    indices: Slice
    draws: NDArray[np.float32]  # For each question, uniform in [0, 1): picks its sample of ITM candidates.
    share: float  # Its weight in the global batch's mean loss.
    dropout_seed: int

    def passes(self, cut: Cut | None) -> list["MicroBatch"]:
        """Itself, or its parts if it is over a budget."""
        stretches = cut(self.indices) if cut else []
        if len(stretches) < 2:
            return [self]
        return [
            MicroBatch(
                Slice(self.indices[stretch], self.indices.whole),
                self.draws[stretch],
                self.share * len(self.indices[stretch]) / len(self.indices),
                self.dropout_seed + number,
            )
            for number, stretch in enumerate(stretches)
        ]


@dataclass(frozen=True, eq=False)
class ImageGroups:
    """Which questions share an image, for a model that spends much on each distinct image of a batch."""

    images: NDArray[np.integer]  # For each question, a number for its image.
    size: int  # So many questions on one image follow each other in training.

    def gather(self, order: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
        """The questions of `order` in groups on one image each, with the groups shuffled."""
        by_image = order[np.argsort(self.images[order], kind="stable")]
        images = self.images[by_image]
        place_in_image = np.arange(len(order)) - np.searchsorted(images, images)
        groups = np.cumsum(place_in_image % self.size == 0) - 1
        group_places = rng.permutation(groups[-1] + 1)
        return by_image[np.argsort(group_places[groups], kind="stable")]


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """The batches of a training run. An epoch sees each question once. Its last batch may be short.

    With `lengths`, a batch holds questions of like length, for a model that spends as much on padding as on tokens.
    """

    questions: int
    batch_size: int  # Of one forward pass, over all processes.
    accumulation: int
    seed: int
    rank: int = 0
    processes: int = 1
    lengths: NDArray[np.integer] | None = None
    image_groups: ImageGroups | None = None

    @property
    def updates_per_epoch(self) -> int:
        """The number of global batches in an epoch."""
        return ceil(self.questions / (self.batch_size * self.accumulation))

    def global_batch(self, update: int) -> NDArray[np.int64]:
        """The indices of the update's questions, over all processes and accumulation steps."""
        epoch, step = divmod(update, self.updates_per_epoch)
        size = self.batch_size * self.accumulation
        return _epoch_order(self, epoch)[step * size : (step + 1) * size]

    def micro_batches(self, update: int) -> Iterator[MicroBatch]:
        """This process's `accumulation` slices of the update's batch."""
        batch = self.global_batch(update)
        draws = np.random.default_rng([self.seed, _DRAWS, update]).random(len(batch), np.float32)
        slices = np.array_split(np.arange(len(batch)), self.accumulation * self.processes)
        for number in range(self.rank, len(slices), self.processes):
            positions = slices[number]
            share = len(positions) / len(batch)
            if not len(positions):
                # Every process must join the gradient exchange, so an empty slice runs one question at no weight.
                positions = np.zeros(1, np.int64)
            seeds = np.random.SeedSequence([self.seed, _DROPOUT, update, number])
            dropout_seed = int(seeds.generate_state(1)[0])
            indices = Slice(batch[positions].tolist(), batch.tolist())
            yield MicroBatch(indices, draws[positions], share, dropout_seed)


@lru_cache(maxsize=2)
def _epoch_order(plan: BatchPlan, epoch: int) -> NDArray[np.int64]:
    rng = np.random.default_rng([plan.seed, _ORDER, epoch])
    order = rng.permutation(plan.questions)
    if plan.image_groups is not None:
        return plan.image_groups.gather(order, rng)
    if plan.lengths is not None:
        size = plan.batch_size * plan.accumulation
        count = len(order) // size * size  # The questions in full batches. A short last batch stays last.
        questions = order[:count]
        pools = np.arange(count) // (size * BATCHES_SORTED_TOGETHER)
        by_pool_and_length = np.lexsort((plan.lengths[questions], pools))
        batches = questions[by_pool_and_length].reshape(-1, size)
        order[:count] = rng.permutation(batches).ravel()
    return order
