"""MMF's trainer, with exact batches and counts, mixed precision and gradient accumulation.

Building the model, optimizer and scheduler, the checkpoints' content, early stopping and train.log stay MMF's.
"""

import random
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from signal import Signals
from typing import Any, NoReturn

import numpy as np
import torch
from mmf.common.registry import registry
from mmf.common.report import Report
from mmf.common.sample import SampleList
from mmf.datasets.base_dataset import BaseDataset
from mmf.utils.build import build_dataset
from mmf.utils.distributed import broadcast_scalar, get_rank, get_world_size, is_master, synchronize
from omegaconf import DictConfig
from torch.nn.parallel import DistributedDataParallel

from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.errors import UserError, memory_errors
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.mmf_compat.defaults import is_our_dataset
from mmf_dpt.modules.encoder import compile_layers
from mmf_dpt.modules.precision import Precision
from mmf_dpt.plugins.datasets.dataset import BatchedDataset
from mmf_dpt.plugins.datasets.plain import require_features
from mmf_dpt.plugins.datasets.upstream import with_official_scoring
from mmf_dpt.plugins.models.dpt import DptModel
from mmf_dpt.plugins.models.t5 import T5Model
from mmf_dpt.plugins.trainer.checkpoint import SafeCheckpoint
from mmf_dpt.plugins.trainer.config import add_trainer_defaults, complete_trainer_config
from mmf_dpt.plugins.trainer.dashboards import Dashboards
from mmf_dpt.plugins.trainer.fitting import finish_model
from mmf_dpt.plugins.trainer.inference import ScoringTrainer
from mmf_dpt.plugins.trainer.passes import Batches
from mmf_dpt.training.batches import BatchPlan, MicroBatch
from mmf_dpt.training.meetings import sum_gradients
from mmf_dpt.training.memory import reuse_freed_memory
from mmf_dpt.training.stopping import StopRequest, deferred_stop

SMALLER_PASS = (
    "There is not enough memory to train. Lower training.batch_tokens on BLIP or a chat model, or else lower "
    "training.batch_size and raise training.update_frequency as much. Neither changes what is learnt."
)


@registry.register_trainer("dpt")
class DptTrainer(ScoringTrainer):
    """The trainer `dpt`. An update's batch depends only on the seed and the update's number."""

    checkpoint_class = SafeCheckpoint
    current_iteration: int

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        add_trainer_defaults(config)

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        complete_trainer_config(config)
        require_features(config)

    def configure_device(self) -> None:
        on_gpu = "cuda" in self.config.training.device
        self.local_rank = self.config.device_id
        self.device = torch.device("cuda", self.local_rank) if on_gpu else torch.device("cpu")
        self.precision = Precision(self.config.training.precision, self.device)
        if not (on_gpu or self.config.training.num_workers):  # A forked worker would pin a copy of all that is kept.
            reuse_freed_memory()
        registry.register("global_device", self.local_rank)
        registry.register("current_device", self.device)
        if self.config.training.get("detect_anomaly"):
            torch.autograd.set_detect_anomaly(True)

    def configure_seed(self) -> None:
        """Give all processes one seed. MMF takes 0 for no seed, and draws a random one anew in each process."""
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = self.config.training.get("cudnn_benchmark", False)
        seed = self.config.training.seed
        self.seed = broadcast_scalar(random.getrandbits(31) if seed == -1 else seed, device=self.device)
        self.config.training.seed = self.seed
        self._reseed()

    def _reseed(self) -> None:
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(self.seed)

    def before_model(self) -> None:
        """Seed again: filling the cache draws random numbers, and the first weights must not depend on that."""
        self._reseed()

    def load_datasets(self) -> None:
        """Load only the splits that the run uses."""
        name = self.config.datasets
        validates = self.config.training.validate
        calibrates = (
            self.config.model == "dpt" and is_our_dataset(name) and not self.config.model_config.dpt.gap.only_attention
        )
        self.roles = {
            role: needed for role, needed in splits_in_use(self.run_type).items() if needed or validates or calibrates
        }
        section = self.config.dataset_config.get(name)
        self.datasets = {role: with_official_scoring(build_dataset(name, section, role)) for role in self.roles}
        if absent := [role for role, needed in self.roles.items() if needed and self.datasets[role] is None]:
            raise UserError(f"run_type={self.run_type} needs a {absent[0]} split, and {name} has none.")
        self.val_loader = self.datasets.get("val") if validates else None  # MMF's name for it.
        set_aside = getattr(self.datasets.get("train"), "set_aside", None)
        if validates and self.val_loader is None and set_aside and set_aside.dataset_type == "val":
            self.val_loader = self.datasets["val"] = set_aside
            registry.register(f"{name}_val_dataset", set_aside)
        total = self._plan_training(self.datasets["train"]) if "train" in self.roles else 0
        registry.register("total_updates", total)

    def _plan_training(self, dataset: BaseDataset) -> int:
        """The number of updates. Training ends at the first limit reached."""
        training = self.config.training
        self.plan = BatchPlan(
            questions=len(dataset),
            batch_size=training.batch_size,
            accumulation=training.update_frequency,
            seed=self.seed,
            rank=get_rank(),
            processes=get_world_size(),
            lengths=dataset.lengths if isinstance(dataset, BatchedDataset) else None,
            image_groups=dataset.image_groups if isinstance(dataset, BatchedDataset) else None,
        )
        if not len(dataset):
            if self.config.dataset_config.get(self.config.datasets, {}).get("shots") != 0:
                raise UserError(f"The training split of {self.config.datasets} is empty.")
            return 0
        by_epochs = None if training.max_epochs is None else training.max_epochs * self.plan.updates_per_epoch
        return min(limit for limit in (training.max_updates, by_epochs) if limit is not None)

    def before_checkpoint(self) -> None:
        self.precision.save_scale_with(self.optimizer)

    def after_checkpoint(self) -> None:
        self.max_updates = registry.get("total_updates")
        if "train" in self.roles:
            self.evaluation_interval = self.config.training.evaluation_interval or max(self.plan.updates_per_epoch, 1)
        if self.lr_scheduler is not None and self.num_updates:  # MMF would start a resumed schedule over.
            self.lr_scheduler.last_epoch = self.num_updates - 1
            self.lr_scheduler.step()

    def parallelize_model(self) -> None:
        """Wrap the model for training only, so that checkpoints and scoring are the same in any number of processes."""
        self.parallel_model = None
        if isinstance(self.model, DptModel):
            self.model.vqa.backbone.try_out()
        if self.config.training.compile and not compile_layers(self.model):
            notice("training.compile does nothing here: it is for the backbones vinvl, uniter and vilt.")
        if get_world_size() > 1 and "train" in self.roles:
            unused = self.config.training.find_unused_parameters
            self.parallel_model = DistributedDataParallel(self.model, find_unused_parameters=unused)
            self.parallel_model.register_comm_hook(None, sum_gradients)

    def train(self) -> None:
        self.log(self.model)
        with Dashboards(self.config, self.tb_writer) as self.dashboards:
            if "train" in self.roles:
                self._train()
            self.parallel_model = None  # It would keep the process group alive.
            self.score_splits()
        self.notify("teardown")

    def _train(self) -> None:
        self.checkpoint.begin()
        self.begin_training()
        if isinstance(self.model, DptModel):
            self.model.begin_tuning(self.max_updates > 0)
        with deferred_stop(self.device) as stop_request:
            # A checkpoint may be from just before its update's validation.
            if not (self.num_updates and self._validation_ends_training()):
                self._training_loop(stop_request)
            self._finish_training()
            if stop := stop_request():
                self._exit(stop)
        self.notify("on_train_end")

    def _training_loop(self, stop_request: StopRequest) -> None:
        updates = range(self.num_updates, self.max_updates)
        self.model.train()
        losses: list[torch.Tensor] = []
        hardware = f"{get_world_size()} x {self.device.type}, in {self.precision.name}"
        notice(
            f"Training for {len(updates):,} updates on {hardware}"
            if updates
            else f"No weight trains. Running on {hardware}"
        )
        with (
            ProgressBar("Training", self.max_updates, self.num_updates) as bar,
            self.training_batches(updates) as batches,
        ):
            for update in updates:
                self.current_epoch = update // self.plan.updates_per_epoch + 1
                registry.register("current_epoch", self.current_epoch)
                learning_rate = self.optimizer.param_groups[0]["lr"]
                report = self.update(update, batches)
                losses.append(_total_loss(report))
                bar.advance(describe=partial(_progress, self.current_epoch, losses[-1]))
                if self.num_updates % self.config.training.log_interval == 0 or update in (updates[0], updates[-1]):
                    self._log_update(self._finite_loss(losses), learning_rate)
                    losses.clear()
                if stop := stop_request():
                    self.checkpoint.save(self.num_updates, self.current_iteration)
                    self._exit(stop)
                self.end_update(report)
                if self._validation_ends_training():
                    break

    def _log_update(self, loss: float, learning_rate: float) -> None:
        self.add_to_curves({"loss": loss})
        self.dashboards.log({"train/learning_rate": learning_rate}, self.current_iteration)
        self.dashboards.log({"train/total_loss": loss}, self.current_iteration, only_wandb=True)

    def _exit(self, stop: Signals) -> NoReturn:
        notice(f"Stopped by {stop.name}, and saved. To go on, pass checkpoint.resume=true.")
        synchronize()  # A launcher ends all processes when one exits.
        raise SystemExit(128 + stop)  # As a shell reports a process that the signal ended.

    def training_batches(self, updates: range) -> Batches:
        indices = (each.indices for update in updates for part in self._passes(update) for each in part)
        return self.batches(self.datasets["train"], indices)

    def _passes(self, update: int) -> list[list[MicroBatch]]:
        """Of each of this process's slices of the update's batch."""
        cut = self.cut_by_budget(self.datasets["train"], "training")
        return [part.passes(cut) for part in self.plan.micro_batches(update)]

    def update(self, update: int, batches: Iterator[SampleList]) -> Report:
        """One optimizer step on the mean loss of the update's global batch."""
        scaler = self.precision.scaler
        parts = self._passes(update)
        losses: dict[str, Any] = {}
        self.notify("on_update_start")
        for passes in parts:
            self.notify("on_batch_start")
            for each in passes:
                report = self._add_gradient(each, next(batches), is_last=each is parts[-1][-1])
                weight = each.share * get_world_size()  # The first process logs its own mean.
                losses = {name: losses.get(name, 0) + loss.detach() * weight for name, loss in report.losses.items()}
            self.current_iteration += 1
            self.notify("on_batch_end", report)
        if self.config.training.clip_gradients:
            scaler.unscale_(self.optimizer)
            self.clip()
        scaler.step(self.optimizer)
        scaler.update()
        self.optimizer.zero_grad()
        if self.lr_scheduler is not None:
            self.lr_scheduler.step()
        self.num_updates += 1
        registry.register("num_updates", self.num_updates)
        report.losses = losses
        return report

    def _add_gradient(self, part: MicroBatch, batch: SampleList, is_last: bool) -> Report:
        torch.manual_seed(part.dropout_seed)
        batch.draw = torch.from_numpy(part.draws)
        exchange = self.parallel_model.no_sync() if self.parallel_model and not is_last else nullcontext()
        with exchange, memory_errors(SMALLER_PASS):
            report = self.run(self.parallel_model or self.model, batch)
            self.precision.scaler.scale(_total_loss(report) * part.share).backward()
        return report

    def _finite_loss(self, losses: list[torch.Tensor]) -> float:
        """The mean of `losses`, which must be finite."""
        loss = torch.stack(losses).mean()
        if not loss.isfinite():
            raise UserError(f"The loss is {loss.item()} at update {self.num_updates}. Try a lower learning rate.")
        return loss.item()

    def _validation_ends_training(self) -> bool:
        """Validate if it is time to. Returns whether early stopping ends the run."""
        is_due = self.val_loader is not None and self.num_updates % self.evaluation_interval == 0
        return is_due and self._save_and_validate()

    def _save_and_validate(self) -> bool:
        """Save first, so that a validation that fails loses no training."""
        if self.checkpoint.saved_update != self.num_updates:
            self.checkpoint.save(self.num_updates, self.current_iteration)
        return self.validate()

    def _finish_training(self) -> None:
        """Keep the final weights, unless this run's validation split preferred earlier ones."""
        if self.val_loader is not None and self.num_updates % self.evaluation_interval:
            self._save_and_validate()
        has_stopped_early = self.early_stopping.activated and self.early_stopping.should_stop
        if self.checkpoint.saved_update != self.num_updates and not has_stopped_early:
            self.checkpoint.save(self.num_updates, self.current_iteration)
        has_best = self.val_loader is not None and self.early_stopping.best_monitored_iteration > 0
        if broadcast_scalar(has_best, device=self.device):
            self.checkpoint.restore()
        if isinstance(self.model, DptModel):
            self.has_learnt = finish_model(self)
        self.checkpoint.finalize()
        if is_master() and isinstance(self.model, T5Model):
            self.model.export(Path(self.config.env.save_dir, self.model.export_folder))


def _total_loss(report: Report) -> torch.Tensor:
    if not report.losses:
        raise UserError("The model gives no loss to train on. Its config must name `losses` that it computes.")
    return torch.stack([loss.mean() for loss in report.losses.values()]).sum()


def _progress(epoch: int, loss: torch.Tensor) -> str:
    return f"epoch {epoch}, loss {loss.item():.3f}"
