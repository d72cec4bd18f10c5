"""What makes hundreds of tiny runs cheaper."""

import gc
from functools import cache

import omegaconf.base

from mmf_dpt.dpt import fitted_head


def speed_up_tiny_runs():
    """Such a run spends much of its time parsing the same few `${...}` again, and collecting the parse trees."""
    if hasattr(omegaconf.base, "parse"):
        omegaconf.base.parse = cache(omegaconf.base.parse)
    gc.set_threshold(50_000)
    fitted_head.HIDDEN_SIZE = 128  # A run fits up to eight heads.
