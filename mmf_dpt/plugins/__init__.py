"""Importing this loads MMF, and registers DPT's parts with it."""

from mmf_dpt.mmf_compat.load import load_mmf

load_mmf()

import mmf_dpt.plugins.datasets.benchmarks  # noqa: E402
import mmf_dpt.plugins.datasets.pairs  # noqa: E402
import mmf_dpt.plugins.datasets.processors  # noqa: E402
import mmf_dpt.plugins.datasets.zoo  # noqa: E402
import mmf_dpt.plugins.mmf_models.backbone  # noqa: E402
import mmf_dpt.plugins.models.dpt  # noqa: E402
import mmf_dpt.plugins.models.grounder  # noqa: E402
import mmf_dpt.plugins.models.losses  # noqa: E402
import mmf_dpt.plugins.models.t5  # noqa: E402
import mmf_dpt.plugins.trainer.metrics  # noqa: E402
import mmf_dpt.plugins.trainer.scheduler  # noqa: E402
import mmf_dpt.plugins.trainer.trainer  # noqa: E402, F401
