"""Patches to the release's own modules."""

import collections.abc
import logging
from collections.abc import Callable

import mmf.trainers.base_trainer
import mmf.utils.logger
import mmf_cli.run
from mmf.common.registry import Registry

from mmf_dpt.mmf_compat.patches import build_checkpoint


def apply() -> None:
    """Apply all the patches of this module."""
    patch_logger()
    add_head_registry()
    let_trainers_choose_their_checkpoint()


def patch_logger() -> None:
    """Make MMF's logger work, and send the launcher's printout of its own arguments there.

    `collections.Mapping` is gone, and libraries ask the stream that replaces stdout for `isatty`.
    """
    mmf.utils.logger.collections = collections.abc
    mmf.utils.logger.StreamToLogger.isatty = lambda _: False
    mmf_cli.run.print = logging.getLogger("mmf").debug


def let_trainers_choose_their_checkpoint() -> None:
    """Make MMF's trainer use its `checkpoint_class`.

    It makes its Checkpoint and loads it in one step, where a subclass cannot come between.
    """
    mmf.trainers.base_trainer.Checkpoint = build_checkpoint


def add_head_registry() -> None:
    """Add a registry of transformer heads, under the names that MMF's git main gives it. The release has none."""
    heads = Registry.mapping.setdefault("transformer_head_name_mapping", {})

    def register(name: str) -> Callable[[type], type]:
        def wrap(head: type) -> type:
            heads[name] = head
            return head

        return wrap

    Registry.register_transformer_head = staticmethod(register)
    Registry.get_transformer_head_class = staticmethod(heads.get)
