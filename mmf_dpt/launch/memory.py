"""A run's memory: by arithmetic before a chat model is fetched, and by measuring while a few batches run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import ceil
from threading import Event, Thread

import psutil
import torch
from omegaconf import DictConfig

from mmf_dpt.backbones.chat.options import VlmOptions
from mmf_dpt.backbones.registry import parse_backbone
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.model.budget import Budget
from mmf_dpt.modules.precision import Precision
from mmf_dpt.plugins.models.dpt import DptModel

SECONDS_BETWEEN_SAMPLES = 0.1
PROMPT_TOKENS = 64


def chat_run_bytes(config: DictConfig) -> dict[str, int]:
    """The parts of one process's peak, with passes as large as the budgets allow. Empty for any other backbone."""
    if config.model != "dpt" or config.training.trainer != "dpt":
        return {}
    backbone_class, options = parse_backbone(config.model_config.dpt.backbone)
    if not isinstance(options, VlmOptions):
        return {}
    from mmf_dpt.backbones.chat.footprint import PassSize, chat_model_bytes

    device = torch.device(config.training.device)
    photo_tokens = backbone_class.load_processor(options).photo_tokens

    def largest_pass(section: DictConfig, questions: int) -> PassSize:
        budget = Budget.of(photo_tokens, device, section.batch_photos, section.batch_tokens)
        unbounded = min(questions, budget.photos) * photo_tokens + questions * PROMPT_TOKENS
        return PassSize(max(min(unbounded, budget.tokens), photo_tokens + PROMPT_TOKENS), questions)

    share = ceil(config.training.batch_size / config.distributed.world_size)
    fewest_scored = DptModel.gpu_eval_batch_size if device.type == "cuda" else 0
    scored = config.evaluation.batch_size or max(share, fewest_scored)
    makes_updates = config.training.max_epochs != 0 and config.training.max_updates != 0
    trains = "train" in splits_in_use(config.run_type) and makes_updates
    training = largest_pass(config.training, share) if trains else None
    dtype = Precision(config.training.precision, device).dtype
    return chat_model_bytes(options, dtype, training, largest_pass(config.evaluation, scored))


@dataclass
class Peak:
    """The most bytes in use: by this process with its data workers, and on its GPU."""

    host: int = 0
    gpu: int = 0


@contextmanager
def measuring_memory() -> Iterator[Peak]:
    """The peak is whole once the block has ended."""
    peak = Peak()
    has_ended = Event()

    def sample() -> None:
        while not has_ended.wait(SECONDS_BETWEEN_SAMPLES):
            peak.host = max(peak.host, bytes_in_use(psutil.Process()))

    sampler = Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        has_ended.set()
        sampler.join()
    peak.host = max(peak.host, bytes_in_use(psutil.Process()))
    peak.gpu = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0


def bytes_in_use(process: psutil.Process) -> int:
    """With its children. Where the system can tell, memory that they share counts once."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            memory = each.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
