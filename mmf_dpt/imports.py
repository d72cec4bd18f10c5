"""Importing torch and transformers for a command that should start quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_frozen_imports() -> Iterator[None]:
    """Keep the garbage collector away from what the block imports.

    Searching those objects for garbage is slow, and makes each forked worker copy them all.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
