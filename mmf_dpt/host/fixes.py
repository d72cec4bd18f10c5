"""Fixes to MMF's own modules, applied once it is imported. Each replaces a name inside MMF, and nothing else."""

import collections.abc
import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mmf.trainers.base_trainer
import mmf.utils.configuration
import mmf.utils.distributed
import mmf.utils.logger
import mmf_cli.run
import torch
from mmf.common.registry import Registry
from mmf.utils.checkpoint import Checkpoint
from torch import distributed

from mmf_dpt.host.configuration import Configuration, load_yaml
from mmf_dpt.host.downloads import guard_dataset_downloads


def apply() -> None:
    use_our_configuration()
    mend_logger()
    mend_distributed()
    add_head_registry()
    let_trainers_choose_their_checkpoint()
    guard_dataset_downloads()


def use_our_configuration() -> None:
    """MMF's class relies on omegaconf 2.0, and misreads the command line. See `host.configuration`."""
    mmf.utils.configuration.Configuration = mmf_cli.run.Configuration = Configuration
    mmf.utils.configuration.load_yaml = load_yaml


def mend_logger() -> None:
    """`collections.Mapping` is gone; libraries ask stdout for `isatty`; and the launcher prints its own arguments."""
    mmf.utils.logger.collections = collections.abc
    mmf.utils.logger.StreamToLogger.isatty = lambda _: False
    mmf_cli.run.print = logging.getLogger("mmf").debug


def mend_distributed() -> None:
    """Without nccl MMF takes every process for the only one, and its set-up calls `.cuda()`."""
    mmf.utils.distributed.dist = SimpleNamespace(**{**vars(distributed), "is_nccl_available": distributed.is_available})
    mmf_cli.run.distributed_init = _join_processes


def _join_processes(config: Any) -> None:
    settings = config.distributed
    if not (torch.cuda.is_available() and "cuda" in config.training.device):
        settings.backend = "gloo"
    distributed.init_process_group(
        settings.backend, settings.init_method, world_size=settings.world_size, rank=settings.rank
    )
    mmf.utils.distributed.suppress_output(settings.rank == 0)


def let_trainers_choose_their_checkpoint() -> None:
    """MMF's trainer makes its Checkpoint and loads it in one step, where a subclass cannot come between."""
    mmf.trainers.base_trainer.Checkpoint = lambda trainer: getattr(trainer, "checkpoint_class", Checkpoint)(trainer)


def add_head_registry() -> None:
    """The release has none. These are the names that MMF's git main gives it."""
    heads = Registry.mapping.setdefault("transformer_head_name_mapping", {})

    def register(name: str) -> Callable[[type], type]:
        def wrap(head: type) -> type:
            heads[name] = head
            return head

        return wrap

    Registry.register_transformer_head = staticmethod(register)
    Registry.get_transformer_head_class = staticmethod(heads.get)
