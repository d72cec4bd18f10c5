"""What a run's step costs beside the bare model: reading a batch, MMF's wrappers, logs, and keeping the results."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

import torch

from benchmarks import meters
from mmf_dpt.plugins.trainer.evaluation import entries_of
from mmf_dpt.sequences import batched


def _overhead(steps: Iterator[None], bare: Sequence[tuple[object, str]], untimed: int) -> float:
    """In percent of the time in the methods `bare`."""
    list(islice(steps, untimed))
    with ExitStack() as stack:
        tallies = [stack.enter_context(meters.timing(*method)) for method in bare]
        ends = [meters.now(), *(meters.now() for _ in steps)]
    return 100 * ((ends[-1] - ends[0]) / sum(tally.seconds for tally in tallies) - 1)


@torch.no_grad()
def answering_overhead(trainer: Any, batches: Any, untimed: int = 0) -> float:
    """The first `untimed` steps give the workers time to start."""
    dataset, model = trainer.datasets["test"], trainer.model.eval()

    def steps() -> Iterator[None]:
        with trainer.batches(dataset, batches) as loaded:
            for batch in loaded:
                list(entries_of(trainer.run(model, batch), dataset, trainer.metrics))
                yield

    return _overhead(steps(), [(model.dpt, "forward")], untimed)


def training_overhead(trainer: Any, updates: int, untimed: int = 0) -> float:
    """The bare step is the forward and the backward pass, clipping, and the optimizer."""

    def steps() -> Iterator[None]:
        trainer.model.train()
        trainer.begin_training()
        with trainer.training_batches(range(updates)) as batches:
            for update in range(updates):
                trainer.end_update(trainer.update(update, batches))
                yield

    bare = [(trainer.model.dpt, "forward"), (torch.Tensor, "backward"), (trainer, "clip")]
    return _overhead(steps(), [*bare, (trainer.precision.scaler, "step")], untimed)


def loading_rate(trainer: Any) -> float:
    """Of one process, in questions a second."""
    dataset = trainer.datasets["test"]
    count = min(len(dataset), 4096)
    batches = list(batched(range(count), 32))
    return count / meters.seconds(lambda: all(map(dataset.__getitems__, batches)))
