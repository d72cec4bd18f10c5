"""The options of the dpt model. configs/models/dpt.yaml describes them."""

from dataclasses import dataclass
from typing import Any

from omegaconf import MISSING

from mmf_dpt.dpt.prompts import FORMS
from mmf_dpt.errors import require_choice
from mmf_dpt.gap import refinement
from mmf_dpt.mmf_compat.checks import require_registered
from mmf_dpt.options import parse_options, require_range

TASKS = ("mlm_itm", "mlm", "baseline")
SECTION = "model_config.dpt"


@dataclass
class GapOptions:
    prior: str = MISSING
    grounder: str = MISSING
    form: str = MISSING
    gate: str = MISSING
    steps: int = MISSING
    attention_epochs: int = MISSING
    only_attention: bool = MISSING

    def __post_init__(self) -> None:
        require_choice("prior", self.prior, ("none", "uniform", "grounder"))
        require_choice("form", self.form, refinement.FORMS)
        require_choice("gate", self.gate, ("auto", "single", "step"))
        require_range("steps", self.steps, 1)
        require_range("attention_epochs", self.attention_epochs, 0)
        if self.only_attention:
            require_choice("prior, with only_attention,", self.prior, ("uniform", "grounder"))


@dataclass
class ModelOptions:
    task: str = MISSING
    prompt: str = MISSING
    declarer: str = MISSING
    calibration: float = MISSING
    with_cls: bool = MISSING
    candidates: int = MISSING
    training_candidates: int | None = MISSING
    backbone: dict[str, Any] = MISSING
    gap: dict[str, Any] = MISSING
    rubi: bool = MISSING
    mlm_head: str = MISSING
    itm_head: str = MISSING
    head_dropout: float = MISSING
    head_lr_factor: float = MISSING
    losses: list[Any] = MISSING
    model: str = "dpt"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_choice("task", self.task, TASKS)
        require_choice("prompt", self.prompt, FORMS)
        require_range("candidates", self.candidates, 0)
        require_range("training_candidates", self.training_candidates, 1)
        require_range("calibration", self.calibration, 0)
        require_range("head_dropout", self.head_dropout, 0, 1)
        require_range("head_lr_factor", self.head_lr_factor, 0)
        require_registered("mlm_head", self.mlm_head, "transformer_head")
        require_registered("itm_head", self.itm_head, "transformer_head")
        for loss in self.losses:
            require_registered("losses", loss, "loss")
        self.gap_options = parse_options(GapOptions, self.gap, "gap")
