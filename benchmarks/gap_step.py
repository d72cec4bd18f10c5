"""What GAP adds to a training step, with cached priors.

    GQA_DIR=DIR python benchmarks/gap_step.py [key=value ...]

It times whole updates of projects/gap/gqa_updn.yaml, reading the batch included, plain and with GAP by turns.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from time import perf_counter

from mmf_dpt.launch.job import configure, load_trainer, run_one
from mmf_dpt.launch.stages import isolated_mmf_state, run_earlier_stages

WARM_UP, TIMED = 5, 60


def stepper(prior: str, folder: str, stack: ExitStack) -> Callable[[], float]:
    """Each call makes the next update, and returns its seconds."""
    gap = [f"model_config.dpt.gap.prior={prior}", "model_config.dpt.gap.attention_epochs=0"]
    run = [f"env.save_dir={folder}", "run_type=train", "training.validate=false", "training.num_workers=0"]
    job = configure(["config=projects/gap/gqa_updn.yaml", *gap, *run, *sys.argv[1:]])
    job.get_config().device_id = 0
    with isolated_mmf_state():
        run_earlier_stages(job, run_one)
    trainer = load_trainer(job)
    batches, updates = stack.enter_context(trainer.training_batches(range(WARM_UP + TIMED))), count()

    def step() -> float:
        start = perf_counter()
        trainer.update(next(updates), batches).losses.popitem()[1].item()  # Waits for a GPU.
        return perf_counter() - start

    return step


def main() -> None:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        plain, gap = (stepper(prior, folder, stack) for prior in ("none", "grounder"))
        times = [(plain(), gap()) if turn % 2 else (gap(), plain())[::-1] for turn in range(WARM_UP + TIMED)][WARM_UP:]
    low, middle, high = quantiles([100 * (second / first - 1) for first, second in times])
    plain_ms, gap_ms = (1000 * median(column) for column in zip(*times, strict=True))
    print(f"An update takes {plain_ms:.0f} ms plain and {gap_ms:.0f} ms with GAP.")
    print(
        f"GAP adds {middle:.1f}%, the median of {TIMED} pairs on the same batch (quartiles {low:.1f} and {high:.1f})."
    )


if __name__ == "__main__":
    main()
