"""Git main's trainer, under the names by which ours calls either MMF's. See `mmf_compat.trainer`."""

import logging
from collections.abc import Mapping
from typing import Any

from mmf.common.meter import Meter
from mmf.common.report import Report
from mmf.trainers.mmf_trainer import MMFTrainer
from mmf.utils.build import build_scheduler
from mmf.utils.checkpoint import Checkpoint
from mmf.utils.early_stopping import EarlyStopping
from mmf.utils.general import clip_gradients
from mmf.utils.logger import log_progress

UPSTREAM_TRAINER = "mmf"
WITH_A_REPORT = ("on_batch_end", "on_test_end")

logger = logging.getLogger("mmf.trainers")


class NoWandb:
    """Takes what MMF would send to W&B."""

    def log_metrics(self, *_: object, **__: object) -> None:
        pass

    def log_model_checkpoint(self, _: str) -> None:
        pass


class HostTrainer(MMFTrainer):
    """MMF's `MMFTrainer`, with the steps and hooks that `mmf_compat.trainer` lists."""

    val_loader: Any
    lr_scheduler_callback: Any

    @property
    def checkpoint(self) -> Checkpoint:
        """The object that saves and loads, which git main keeps in a callback."""
        return self.checkpoint_callback.checkpoint

    @property
    def early_stopping(self) -> EarlyStopping:
        """The record of the best validation result, which git main keeps in a callback."""
        return self.early_stop_callback.early_stopping

    @property
    def tb_writer(self) -> Any:
        """MMF's TensorBoard logger or None, which git main keeps in a callback."""
        return self.logistics_callback.tb_writer

    def load_model(self) -> None:
        """MMF's step, after the hook `before_model`."""
        self.before_model()
        super().load_model()

    def configure_callbacks(self) -> None:
        """Set up MMF's callbacks, but for the schedule's and without W&B, to which our trainer writes itself.

        The schedule is built later, to start from the checkpoint's optimizer as it does on the release.
        """
        val_loader = self.val_loader
        self.val_loader = val_loader or ()  # MMF reads its length.
        wandb = self.config.training.wandb
        is_enabled, wandb.enabled = wandb.enabled, False
        super().configure_callbacks()
        wandb.enabled = is_enabled
        self.val_loader = val_loader
        self.callbacks.remove(self.lr_scheduler_callback)
        self.lr_scheduler_callback = None
        self.logistics_callback.wandb_logger = NoWandb()
        self.meter = Meter()

    def load_fp16_scaler(self) -> None:
        """Do nothing: our trainer has its own scaler."""

    def on_init_start(self) -> None:
        """Load the checkpoint and build the schedule, between `before_checkpoint` and `after_checkpoint`."""
        self.before_checkpoint()
        super().on_init_start()
        self.lr_scheduler = build_scheduler(self.optimizer, self.config) if self.config.training.lr_scheduler else None
        self.after_checkpoint()

    def log(self, entry: object) -> None:
        """Write a line, or a mapping of metrics, to train.log."""
        if isinstance(entry, Mapping):
            log_progress(entry)
        else:
            logger.info(entry)

    def begin_training(self) -> None:
        """Tell the callbacks that training starts."""
        self.on_train_start()

    def notify(self, event: str, report: Report | None = None, metrics: Mapping[str, float] | None = None) -> None:
        """Call the method `event` of the user's callbacks. MMF's own would save and log a second time."""
        meter = self.meter
        if metrics is not None:
            meter = Meter()
            meter._update(metrics, 1)
        arguments = {"report": report, "meter": meter} if event in WITH_A_REPORT else {}
        for callback in self.callbacks:
            if event == "teardown" or callback not in (self.checkpoint_callback, self.logistics_callback):
                getattr(callback, event)(**arguments)

    def clip(self) -> None:
        """Clip the gradients."""
        clip_gradients(self.model, self.optimizer, self.num_updates, self.tb_writer, self.config)

    def end_update(self, report: Report) -> None:
        """Log and save, at their intervals."""
        should_log = self.num_updates % self.config.training.log_interval == 0
        if should_log:
            if self.config.training.evaluate_metrics:
                report.metrics = self.metrics(report, report)
            self.meter.update_from_report(report)
        self.on_update_end(report=report, meter=self.meter, should_log=should_log)

    def validate(self) -> bool:
        """Validate, and return whether early stopping ends the training."""
        self.on_validation_start()
        meter = Meter()
        meter._update(self.validation_metrics(), 1)
        should_stop = self.early_stop_callback.on_validation_end(report=None, meter=meter)
        self.on_validation_end(report=None, meter=meter)
        if should_stop:
            self.log("Early stopping activated")
        return should_stop
