"""fvcore's schedules as an MMF scheduler."""

from typing import Any

from mmf.common.registry import registry
from omegaconf import DictConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from mmf_dpt.errors import UserError
from mmf_dpt.options import parse_options
from mmf_dpt.training.schedules import ScheduleOptions, build_schedule


@registry.register_scheduler("dpt_fvcore")
class FvcoreScheduler(LambdaLR):
    """The scheduler `dpt_fvcore`: a factor on the learning rate, by the share of the run's updates that is done."""

    def __init__(self, optimizer: Optimizer, **params: Any) -> None:
        schedule = build_schedule(parse_options(ScheduleOptions, params, "scheduler.params"))
        # Our trainer has turned epochs into updates by now; MMF's own does not.
        total = registry.get("total_updates", registry.get("config").training.max_updates, no_warning=True)
        if total is None:
            raise UserError("Under MMF's own trainer, the dpt_fvcore schedule needs training.max_updates.")
        super().__init__(optimizer, lambda update: schedule(min(update, total - 1) / total) if total else 1.0)

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        parse_options(ScheduleOptions, config.scheduler.get("params", {}), "scheduler.params")
