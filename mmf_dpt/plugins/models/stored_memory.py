"""A run that release 2 began with a memory goes on with it, and fills it when training ends. No new run has one."""

from itertools import chain
from typing import Any

import torch
from omegaconf import DictConfig

from mmf_dpt.dpt.memory import MOST_REMEMBERED
from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.model.options import MEMORY_IS_GONE
from mmf_dpt.plugins.datasets.origin import starting_model
from mmf_dpt.training.batches import ScoringPlan


def keep_stored_memory(config: DictConfig) -> None:
    """Give the model the memory's share in the run's checkpoint. Without such a checkpoint, refuse the option."""
    checkpoint = starting_model(config) if checkpoint_to_load(config) else None
    section = config.model_config.dpt
    if checkpoint and checkpoint.options.get("memory"):
        section.memory = section.get("memory", checkpoint.options["memory"])
    elif section.get("memory"):
        raise UserError(MEMORY_IS_GONE)


@torch.no_grad()
def fill_stored_memory(trainer: Any, dataset: Any, taken: int = 0) -> None:
    """Add a split to the memory of the trainer's model, or an even sample if `taken` questions leave no room."""
    model = trainer.model
    count = min(len(dataset), MOST_REMEMBERED - taken)
    if count < 1 or trainer.config.model != "dpt" or model.dpt.memory is None:
        return
    by_image = list(
        chain.from_iterable(ScoringPlan(len(dataset), 1, image_groups=getattr(dataset, "image_groups", None)))
    )
    rows = [by_image[number * len(dataset) // count] for number in range(count)]
    size = trainer.config.training.batch_size
    features = []
    targets = []
    model.eval()
    with trainer.batches(dataset, [rows[start : start + size] for start in range(0, count, size)]) as batches:
        for batch in batches:
            inputs = model.inputs(dataset.prepare_batch(batch))
            with trainer.precision.autocast():
                output = model.dpt.scorer.read_prompts(model.dpt.prepare(inputs.prompts, inputs.images))
            features.append(model.dpt.memory.features(output))
            targets.append(inputs.targets)
    model.dpt.memory.add(torch.cat(features), torch.cat(targets))
