"""The trainer of the MMF in use. Each `HostTrainer` subclasses its MMF's, and gives it these same steps:

    log(entry)          a line, or a mapping of metrics, for train.log
    begin_training()
    clip()              the gradients
    end_update(report)  logs and saves, at their intervals
    notify(event, ...)  tells a user's callbacks of an event that these steps do not cover
    validate()          early stopping on the subclass's `validation_metrics()`; true if training is to end

with the attributes `checkpoint`, `early_stopping`, `lr_scheduler` and `tb_writer`. While it loads, it calls the
subclass's `configure_device`, `configure_seed`, `load_datasets`, `before_model`, `before_checkpoint`,
`after_checkpoint` and `parallelize_model`, in that order.
"""

from typing import TYPE_CHECKING

from mmf_dpt.mmf_compat.load import on_git_main

__all__ = ["UPSTREAM_TRAINER", "HostTrainer"]

if TYPE_CHECKING or not on_git_main():
    from mmf_dpt.mmf_compat.release.trainer import UPSTREAM_TRAINER, HostTrainer
else:
    from mmf_dpt.mmf_compat.main.trainer import UPSTREAM_TRAINER, HostTrainer
