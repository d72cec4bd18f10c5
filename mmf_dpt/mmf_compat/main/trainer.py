"""Git main's trainer, under the names by which ours calls either MMF's. See `mmf_compat.trainer`."""

import logging
from collections.abc import Mapping
from typing import Any

from mmf.common.meter import Meter
from mmf.common.report import Report
from mmf.trainers.mmf_trainer import MMFTrainer
from mmf.utils.build import build_scheduler
from mmf.utils.general import clip_gradients
from mmf.utils.logger import log_progress

UPSTREAM_TRAINER = "mmf"

logger = logging.getLogger("mmf.trainers")


class HostTrainer(MMFTrainer):
    val_loader: Any
    lr_scheduler_callback: Any

    @property
    def checkpoint(self) -> Any:
        return self.checkpoint_callback.checkpoint

    @property
    def early_stopping(self) -> Any:
        return self.early_stop_callback.early_stopping

    def load_model(self) -> None:
        self.before_model()
        super().load_model()

    def configure_callbacks(self) -> None:
        """The schedule is no callback here: it starts from the checkpoint's optimizer, as it does on the release."""
        validating, self.val_loader = self.val_loader, self.val_loader or ()  # Its length is read.
        super().configure_callbacks()
        self.callbacks.remove(self.lr_scheduler_callback)
        self.val_loader, self.lr_scheduler_callback, self.meter = validating, None, Meter()

    def load_fp16_scaler(self) -> None:
        """Our trainer has its own."""

    def on_init_start(self) -> None:
        self.before_checkpoint()
        super().on_init_start()
        self.lr_scheduler = build_scheduler(self.optimizer, self.config) if self.config.training.lr_scheduler else None
        self.after_checkpoint()

    def log(self, entry: object) -> None:
        (log_progress if isinstance(entry, Mapping) else logger.info)(entry)

    def begin_training(self) -> None:
        self.on_train_start()

    def clip(self) -> None:
        clip_gradients(self.model, self.optimizer, self.num_updates, self.logistics_callback.tb_writer, self.config)

    def end_update(self, report: Report) -> None:
        if should_log := self.num_updates % self.config.training.log_interval == 0:
            if self.config.training.evaluate_metrics:
                report.metrics = self.metrics(report, report)
            self.meter.update_from_report(report)
        self.on_update_end(report=report, meter=self.meter, should_log=should_log)

    def validate(self) -> bool:
        self.on_validation_start()
        (meter := Meter())._update(self.validation_metrics(), 1)
        stop = self.early_stop_callback.on_validation_end(report=None, meter=meter)
        self.on_validation_end(report=None, meter=meter)
        if stop:
            self.log("Early stopping activated")
        return stop
