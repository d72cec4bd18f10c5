"""Learning-rate schedules from fvcore: stateless functions of the share of training that is done."""

from dataclasses import dataclass, field
from itertools import pairwise

from fvcore.common import param_scheduler as fvcore

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.options import require_range

# The factor on the learning rate at which a warm-up starts.
WARMUP_START = 0.01


@dataclass
class ScheduleOptions:
    """A schedule's options. `warmup` is a share of the run, and `milestones` are shares of what it leaves.

    The shapes linear and cosine fall from 1 to `end`. The shape steps is multiplied by `gamma` at each milestone.
    """

    shape: str = "linear"
    warmup: float = 0.0
    end: float = 0.0
    milestones: list[float] = field(default_factory=list)
    gamma: float = 0.1

    def __post_init__(self) -> None:
        require_choice("shape", self.shape, ("linear", "cosine", "constant", "steps"))
        require_range("warmup", self.warmup, 0, 1)
        require_range("end", self.end, 0)
        edges = [0, *self.milestones, 1]
        if edges != sorted(set(edges)):
            raise UserError(f"milestones must rise and lie between 0 and 1, unlike {self.milestones}.")


def build_schedule(options: ScheduleOptions) -> fvcore.ParamScheduler:
    """Maps progress in [0, 1) to a factor on the learning rate. The shape runs over what the warm-up leaves."""
    edges = [0, *options.milestones, 1]
    levels = [fvcore.ConstantParamScheduler(options.gamma**step) for step in range(len(edges) - 1)]
    shapes = {
        "linear": fvcore.LinearParamScheduler(1, options.end),
        "cosine": fvcore.CosineParamScheduler(1, options.end),
        "constant": levels[0],
        "steps": _concatenate(levels, edges),
    }
    schedule = shapes[options.shape]
    if not options.warmup:
        return schedule
    warmup = fvcore.LinearParamScheduler(WARMUP_START, 1)
    return _concatenate([warmup, schedule], [0, options.warmup, 1])


def _concatenate(schedules: list[fvcore.ParamScheduler], edges: list[float]) -> fvcore.ParamScheduler:
    """The schedules one after another, each between two of the `edges`."""
    lengths = [end - start for start, end in pairwise(edges)]
    return fvcore.CompositeParamScheduler(schedules, lengths, ["rescaled"] * len(schedules))
