"""Fixes to the release's own modules."""

import collections.abc
import logging
from collections.abc import Callable

import mmf.trainers.base_trainer
import mmf.utils.logger
import mmf_cli.run
from mmf.common.registry import Registry
from mmf.utils.checkpoint import Checkpoint


def apply() -> None:
    patch_logger()
    add_head_registry()
    let_trainers_choose_their_checkpoint()


def patch_logger() -> None:
    """`collections.Mapping` is gone; libraries ask stdout for `isatty`; and the launcher prints its own arguments."""
    mmf.utils.logger.collections = collections.abc
    mmf.utils.logger.StreamToLogger.isatty = lambda _: False
    mmf_cli.run.print = logging.getLogger("mmf").debug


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
