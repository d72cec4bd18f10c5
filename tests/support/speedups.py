"""What makes hundreds of tiny runs cheaper, and changes no result."""

import gc
from functools import cache

import omegaconf.base


def speed_up_tiny_runs():
    """Such a run spends much of its time parsing the same few `${...}` again, and collecting the parse trees."""
    if hasattr(omegaconf.base, "parse"):
        omegaconf.base.parse = cache(omegaconf.base.parse)
    gc.set_threshold(50_000)
