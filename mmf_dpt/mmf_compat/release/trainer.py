"""The release's trainer, under the names by which ours calls either MMF's. See `mmf_compat.trainer`."""

from collections.abc import Mapping

from mmf.common.meter import Meter
from mmf.common.report import Report
from mmf.trainers.base_trainer import BaseTrainer
from mmf.utils.general import clip_gradients
from mmf.utils.timer import Timer

UPSTREAM_TRAINER = "base_trainer"


class HostTrainer(BaseTrainer):
    """MMF's `BaseTrainer`, with the steps and hooks that `mmf_compat.trainer` lists."""

    def _set_device(self) -> None:
        self.configure_device()

    def config_based_setup(self) -> None:
        """Seed the run, by the subclass's hook."""
        self.configure_seed()

    def load_model_and_optimizer(self) -> None:
        """MMF's step, after the hook `before_model`."""
        self.before_model()
        super().load_model_and_optimizer()

    def load_extras(self) -> None:
        """MMF's step that loads the checkpoint, between the hooks `before_checkpoint` and `after_checkpoint`."""
        self.snapshot_iterations = len(self.val_loader or ()) // self.config.training.batch_size
        self.before_checkpoint()
        super().load_extras()
        self.after_checkpoint()

    def log(self, entry: object) -> None:
        """Write a line, or a mapping of metrics, to train.log."""
        if isinstance(entry, Mapping):
            self.writer.log_progress(entry)
        else:
            self.writer.write(entry)

    def begin_training(self) -> None:
        """Start the timers that MMF's logging reads."""
        self.train_timer = Timer()
        self.snapshot_timer = Timer()

    def notify(self, event: str, report: Report | None = None, metrics: Mapping[str, float] | None = None) -> None:
        """Do nothing: the release has no callbacks."""

    def clip(self) -> None:
        """Clip the gradients."""
        clip_gradients(self.model, self.num_updates, self.tb_writer, self.config)

    def end_update(self, report: Report) -> None:
        """Log and save, at their intervals."""
        self._logistics(report)

    def _try_full_validation(self, force: bool = False) -> bool:
        """`_logistics` asks for one at its own intervals. Only `validate` forces it."""
        return force and super()._try_full_validation(force)

    def validate(self) -> bool:
        """Validate, and return whether early stopping ends the training."""
        return self._try_full_validation(force=True)

    def evaluate(self, _loader: object) -> tuple[None, Meter]:
        """The subclass's validation metrics, in the form that MMF expects: no report, and a meter."""
        meter = Meter()
        meter.update(self.validation_metrics(), 1)
        return None, meter
