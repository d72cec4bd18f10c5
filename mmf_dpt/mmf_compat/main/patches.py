"""Fixes to git main's own modules."""

import logging
import sys
from typing import Any

import mmf.models.vilbert
import mmf.trainers.callbacks.checkpoint
import mmf.utils.logger
import mmf_cli.run
from mmf.common.registry import registry
from mmf.modules import hf_layers
from mmf.trainers.core.device import TrainerDeviceMixin
from mmf.utils.checkpoint import Checkpoint

from mmf_dpt.mmf_compat.main import old_vit


def apply() -> None:
    patch_logger()
    give_all_processes_one_seed()
    register_the_device()
    let_trainers_choose_their_checkpoint()
    patch_torchscript_layers()
    old_vit.restore()


def patch_logger() -> None:
    """Under our trainer the log goes to its files alone, as on the release. A file that was moved is opened anew."""
    set_up = mmf_cli.run.setup_logger

    def without_stdout(*loggers: logging.Logger) -> None:
        for logger in loggers:
            logger.handlers = [handler for handler in logger.handlers if not _is_mmfs_console(handler)]

    def set_up_logger(**options: Any) -> None:
        mmf.utils.logger._cached_log_stream.cache_clear()
        set_up(**options)
        if registry.get("config").training.trainer == "dpt":
            without_stdout(*map(logging.getLogger, ("", "mmf", "py.warnings")))

    without_stdout(logging.getLogger())  # Importing the launcher adds one.
    logging.getLogger().setLevel(logging.WARNING)
    mmf_cli.run.setup_logger = set_up_logger


def _is_mmfs_console(handler: logging.Handler) -> bool:
    return type(handler) is logging.StreamHandler and handler.stream is sys.stdout


def give_all_processes_one_seed() -> None:
    """The launcher adds the rank to the config's seed, from which our trainer draws the batch that all slice."""
    set_seed = mmf_cli.run.set_seed

    def set_one_seed(seed: int) -> int:
        training = registry.get("config").training
        return set_seed(training.seed if training.trainer == "dpt" else seed)

    mmf_cli.run.set_seed = set_one_seed


def register_the_device() -> None:
    """The release's trainer tells models and datasets its device in the registry."""
    configure = TrainerDeviceMixin.configure_device

    def configure_and_register(trainer: Any) -> None:
        configure(trainer)
        registry.register("current_device", trainer.device)

    TrainerDeviceMixin.configure_device = configure_and_register


def let_trainers_choose_their_checkpoint() -> None:
    callback = mmf.trainers.callbacks.checkpoint
    callback.Checkpoint = lambda trainer: getattr(trainer, "checkpoint_class", Checkpoint)(trainer)


def patch_torchscript_layers() -> None:
    """Some models replace BERT's methods for the whole process, and first save one that is gone. ViLBERT need not."""
    mmf.models.vilbert.replace_with_jit = lambda: None
    hf_layers.patch_functions[:] = [name for name in hf_layers.patch_functions if "transpose_for_scores" not in name]
