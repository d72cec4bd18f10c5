"""TensorBoard and Weights & Biases, the same on either MMF. Only the first process writes to them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from mmf.utils.distributed import is_master
from omegaconf import DictConfig, OmegaConf

# W&B's own step may only rise, which it does not in a run that resumes from a checkpoint. MMF names the axis so too.
STEP = "trainer/global_step"


class TensorBoard(Protocol):
    """MMF's `TensorboardLogger`, to which MMF itself sends the losses and each validation."""

    summary_writer: Any

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None: ...


class Dashboards:
    """Those that the config turns on. A step is a forward pass, as in MMF."""

    def __init__(self, config: DictConfig, tensorboard: TensorBoard | None) -> None:
        self._tensorboard = tensorboard if is_master() else None
        self._wandb = _start_wandb(config) if config.training.wandb.enabled and is_master() else None
        self._logs_checkpoints = config.training.wandb.log_checkpoint

    def log(self, scalars: Mapping[str, float], step: int, only_wandb: bool = False) -> None:
        if self._tensorboard and not only_wandb:
            self._tensorboard.add_scalars(scalars, step)
        if self._wandb:
            self._wandb.log({**scalars, STEP: step})

    def log_checkpoint(self, path: Path) -> None:
        if self._wandb and self._logs_checkpoints:
            self._wandb.log_artifact(str(path), f"run_{self._wandb.id}_model", "model")

    def __enter__(self) -> "Dashboards":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._tensorboard:
            self._tensorboard.summary_writer.flush()
        if self._wandb:
            self._wandb.finish(exit_code=int(error_type is not None))


def _start_wandb(config: DictConfig) -> Any:
    import wandb

    whole: Any = OmegaConf.to_container(config, resolve=True)
    options = {
        key: value for key, value in whole["training"]["wandb"].items() if key not in ("enabled", "log_checkpoint")
    }
    run = wandb.init(**{"dir": config.env.wandb_logdir or config.env.save_dir, "config": whole, **options})
    run.define_metric("*", step_metric=STEP)
    return run
