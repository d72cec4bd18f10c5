"""The release's trainer, under the names by which ours calls either MMF's. See `mmf_compat.trainer`."""

from collections.abc import Mapping
from typing import Any

from mmf.common.meter import Meter
from mmf.common.report import Report
from mmf.trainers.base_trainer import BaseTrainer
from mmf.utils.general import clip_gradients
from mmf.utils.timer import Timer

UPSTREAM_TRAINER = "base_trainer"


class HostTrainer(BaseTrainer):
    def _set_device(self) -> None:
        self.configure_device()

    def config_based_setup(self) -> None:
        self.configure_seed()

    def load_model_and_optimizer(self) -> None:
        self.before_model()
        super().load_model_and_optimizer()

    def load_extras(self) -> None:
        self.snapshot_iterations = len(self.val_loader or ()) // self.config.training.batch_size
        self.before_checkpoint()
        super().load_extras()
        self.after_checkpoint()

    def log(self, entry: object) -> None:
        (self.writer.log_progress if isinstance(entry, Mapping) else self.writer.write)(entry)

    def begin_training(self) -> None:
        self.train_timer, self.snapshot_timer = Timer(), Timer()

    def clip(self) -> None:
        clip_gradients(self.model, self.num_updates, self.tb_writer, self.config)

    def end_update(self, report: Report) -> None:
        self._logistics(report)

    def _try_full_validation(self, force: bool = False) -> bool:
        """`_logistics` asks for one at its own intervals. Only `validate` forces it."""
        return force and super()._try_full_validation(force)

    def validate(self) -> bool:
        return self._try_full_validation(force=True)

    def evaluate(self, _: Any) -> tuple[None, Meter]:
        (meter := Meter()).update(self.validation_metrics(), 1)
        return None, meter
