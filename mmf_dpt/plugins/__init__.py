"""Importing this loads MMF, and registers DPT's parts with it."""

from mmf_dpt.host.load import load_mmf

load_mmf()

from mmf_dpt.plugins import (  # noqa: E402, F401
    adapter,
    datasets,
    declarer,
    grounder,
    losses,
    metrics,
    model,
    processors,
    scheduler,
    trainer,
    zoo,
)
