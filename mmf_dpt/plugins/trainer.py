"""MMF's trainer, with exact batches and counts, mixed precision and gradient accumulation.

Building the model, optimizer and scheduler, the checkpoints' content, early stopping, logs and TensorBoard stay MMF's.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from mmf.common.batch_collator import BatchCollator
from mmf.common.meter import Meter
from mmf.common.registry import registry
from mmf.common.report import Report
from mmf.common.sample import SampleList
from mmf.trainers.base_trainer import BaseTrainer
from mmf.utils.build import build_dataset
from mmf.utils.distributed import broadcast_scalar, get_rank, get_world_size, is_master, synchronize
from mmf.utils.general import clip_gradients
from mmf.utils.timer import Timer
from omegaconf import DictConfig
from torch.nn.parallel import DistributedDataParallel

from mmf_dpt.console import ProgressBar, notice, show_table
from mmf_dpt.errors import UserError
from mmf_dpt.host.checks import roles_in_use
from mmf_dpt.plugins.checkpoints import checkpoint_to_load
from mmf_dpt.plugins.evaluation import Outputs, collect, split_name
from mmf_dpt.plugins.saving import SafeCheckpoint
from mmf_dpt.plugins.trainer_config import complete_trainer_config
from mmf_dpt.scoring.results import show_results
from mmf_dpt.training.batches import BatchPlan, scoring_batches
from mmf_dpt.training.memory import reuse_freed_memory
from mmf_dpt.training.precision import Precision
from mmf_dpt.training.stopping import STOPPED, deferred_sigterm, lasting_batches

Batches = AbstractContextManager[Iterator[SampleList]]


@registry.register_trainer("dpt")
class DptTrainer(BaseTrainer):
    checkpoint_class = SafeCheckpoint
    num_updates: int
    current_iteration: int

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        complete_trainer_config(config)

    def _set_device(self) -> None:
        on_gpu = "cuda" in self.config.training.device
        self.local_rank = self.config.device_id
        self.device = torch.device("cuda", self.local_rank) if on_gpu else torch.device("cpu")
        self.precision = Precision(self.config.training.precision, self.device)
        if not (on_gpu or self.config.training.num_workers):  # A forked worker would pin a copy of all that is kept.
            reuse_freed_memory()
        registry.register("global_device", self.local_rank)
        registry.register("current_device", self.device)

    def config_based_setup(self) -> None:
        """MMF takes seed 0 for no seed, and draws a random seed anew in each process."""
        super().config_based_setup()
        seed = self.config.training.seed
        self.seed = broadcast_scalar(random.getrandbits(31) if seed is None else seed, device=self.device)
        self.config.training.seed = self.seed
        self._reseed()

    def _reseed(self) -> None:
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(self.seed)

    def load_model_and_optimizer(self) -> None:
        """Filling the cache draws random numbers, and the first weights must not depend on what it held."""
        self._reseed()
        super().load_model_and_optimizer()

    def load_datasets(self) -> None:
        """Load only the splits that the run uses."""
        name, self.roles = self.config.datasets, roles_in_use(self.run_type)
        validates = self.config.training.validate
        self.roles = {role: needed for role, needed in self.roles.items() if needed or validates}
        self.datasets = {role: build_dataset(name, self.config.dataset_config[name], role) for role in self.roles}
        self.val_loader = self.datasets.get("val") if validates else None  # MMF hands this to `evaluate`.
        self.snapshot_iterations = len(self.val_loader or ()) // self.config.training.batch_size
        total = self._plan_training(self.datasets["train"]) if "train" in self.roles else 0
        registry.register("total_updates", total)

    def _plan_training(self, dataset: Any) -> int:
        """The number of updates. Training ends at the first limit reached; one on the command line wins."""
        training = self.config.training
        sizes = len(dataset), training.batch_size, training.update_frequency
        self.plan = BatchPlan(*sizes, self.seed, get_rank(), get_world_size(), getattr(dataset, "lengths", None))
        if not len(dataset):  # Zero shots.
            return 0
        epochs = training.max_epochs
        limits = {"max_updates": training.max_updates, "max_epochs": epochs and epochs * self.plan.updates_per_epoch}
        limits = {key: limit for key, limit in limits.items() if limit is not None}
        typed = registry.get("configuration").overrides
        return min([limits[key] for key in limits if f"training.{key}" in typed] or limits.values())

    def load_extras(self) -> None:
        self.precision.keep_scale_with(self.optimizer)
        super().load_extras()
        self.max_updates = registry.get("total_updates")
        if "train" in self.roles:
            self.evaluation_interval = self.config.training.evaluation_interval or max(self.plan.updates_per_epoch, 1)
        if self.lr_scheduler is not None and self.num_updates:  # MMF would start a resumed schedule over.
            self.lr_scheduler.last_epoch = self.num_updates - 1
            self.lr_scheduler.step()

    def parallelize_model(self) -> None:
        """`self.model` stays bare, so that checkpoints and scoring are the same with any number of processes."""
        self.parallel_model = None
        if get_world_size() > 1 and "train" in self.roles:
            unused = self.config.training.find_unused_parameters
            self.parallel_model = DistributedDataParallel(self.model, find_unused_parameters=unused)

    def train(self) -> None:
        self.writer.write(self.model)
        if "train" in self.roles:
            self.checkpoint.begin()
            self.train_timer, self.snapshot_timer = Timer(), Timer()
            with deferred_sigterm(self.device) as must_stop:
                # A checkpoint may be from just before its update's validation.
                if not (self.num_updates and self._try_full_validation()):
                    self._training_loop(must_stop)
                self._finish_training()
                if must_stop():
                    self._exit()
        self.inference()

    def _training_loop(self, must_stop: Callable[[], bool]) -> None:
        updates = range(self.num_updates, self.max_updates)
        self.model.train()
        hardware = f"{get_world_size()} x {self.device.type}, in {self.precision.name}"
        notice(f"Training for {len(updates):,} updates on {hardware}")
        with (
            ProgressBar("Training", self.max_updates, self.num_updates) as bar,
            self.training_batches(updates) as batches,
        ):
            for update in updates:
                self.current_epoch = update // self.plan.updates_per_epoch + 1
                registry.register("current_epoch", self.current_epoch)
                report = self.update(update, batches)
                if self.num_updates % self.log_interval == 0 or update in (updates[0], updates[-1]):
                    bar.detail = f"epoch {self.current_epoch}, loss {self._finite_loss(report):.3f}"
                bar.advance()
                if must_stop():
                    self.checkpoint.save(self.num_updates, self.current_iteration)
                    self._exit()
                if self._logistics(report):
                    break

    def _exit(self) -> NoReturn:
        notice("Stopped by SIGTERM, and saved. To go on, pass checkpoint.resume=true.")
        synchronize()  # A launcher ends all processes when one exits.
        raise SystemExit(STOPPED)

    def training_batches(self, updates: range) -> Batches:
        indices = (part.indices for update in updates for part in self.plan.parts(update))
        return self._load(self.datasets["train"], indices)

    def update(self, update: int, batches: Iterator[SampleList]) -> Report:
        """One optimizer step on the mean loss of the update's global batch."""
        scaler, parts = self.precision.scaler, list(self.plan.parts(update))
        losses: dict[str, Any] = {}
        for part, batch in zip(parts, batches, strict=False):
            torch.manual_seed(part.dropout_seed)
            batch.draw = torch.from_numpy(part.draws)
            with self.parallel_model.no_sync() if self.parallel_model and part is not parts[-1] else nullcontext():
                report = self._forward(self.parallel_model or self.model, batch)
                weight = part.share * get_world_size()  # DDP averages over the processes.
                scaler.scale(self._extract_loss(report) * weight).backward()
            losses = {name: losses.get(name, 0) + loss.detach() * weight for name, loss in report.losses.items()}
            self.current_iteration += 1
        if self.should_clip_gradients:
            scaler.unscale_(self.optimizer)
            clip_gradients(self.model, update, self.tb_writer, self.config)
        scaler.step(self.optimizer)
        scaler.update()
        self.optimizer.zero_grad()
        if self.lr_scheduler is not None:
            self.lr_scheduler.step()
        self.num_updates += 1
        report.losses = losses
        return report

    def _finite_loss(self, report: Report) -> float:
        loss = self._extract_loss(report)
        if not loss.isfinite():
            raise UserError(f"The loss is {loss.item()} at update {self.num_updates}. Try a lower learning rate.")
        return loss.item()

    def _forward(self, model: torch.nn.Module, batch: SampleList) -> Report:
        batch = self.datasets[batch.dataset_type].prepare_batch(batch)
        with self.precision.autocast():
            return Report(batch, model(batch))

    def _load(self, dataset: Any, batches: Iterable[list[int]]) -> Batches:
        collate, training = BatchCollator(dataset.dataset_name, dataset.dataset_type), self.config.training
        options = {
            "num_workers": training.num_workers,
            "pin_memory": training.pin_memory and self.device.type == "cuda",
        }
        return lasting_batches(dataset, batch_sampler=batches, collate_fn=collate, **options)

    def _try_full_validation(self, force: bool = False) -> bool:
        return self.val_loader is not None and super()._try_full_validation(force)

    def _finish_training(self) -> None:
        """Keep the final weights, unless this run's validation split preferred earlier ones."""
        if self.num_updates % self.evaluation_interval:
            self._try_full_validation(force=True)
        if not self.early_stopping.activated or not self.early_stopping.should_stop:
            self.checkpoint.save(self.num_updates, self.current_iteration)
        has_best = self.val_loader is not None and self.early_stopping.best_monitored_iteration > 0
        if broadcast_scalar(has_best, device=self.device):
            self.checkpoint.restore()
        self.checkpoint.finalize()
        if is_master() and hasattr(self.model, "export"):
            self.model.export(Path(self.config.env.save_dir, self.model.export_folder))

    def _answer(self, dataset: Any) -> Outputs:
        batches = scoring_batches(len(dataset), self.config.training.batch_size, get_rank(), get_world_size())
        self.model.eval()
        with self._load(dataset, batches) as loaded:
            outputs = collect(dataset, loaded, partial(self._forward, self.model), self.metrics.required_params)
        self.model.train()
        return outputs

    def evaluate(self, dataset: Any) -> tuple[None, Meter]:
        """Validation during training, in the form that MMF's early stopping reads."""
        outputs, role, meter = self._answer(dataset), dataset.dataset_type, Meter()
        metrics, losses = outputs.metrics(self.metrics, dataset), outputs.losses()
        named = {f"{role}/{dataset.dataset_name}/{name}": value for name, value in metrics.items()}
        meter.update({f"{role}/total_loss": sum(losses.values()), **losses, **named}, outputs.questions)
        figures = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        notice(f"Update {self.num_updates:,}, {split_name(dataset)}: {figures}")
        return None, meter

    def inference(self) -> None:
        """Score the splits that `run_type` names. The last of them leaves its files at the top of the folder."""
        datasets = [self.datasets[role] for role in ("val", "test") if self.roles.get(role)]
        is_untrained = "train" not in self.roles and getattr(self.model, "needs_training", True)
        if datasets and is_untrained and not checkpoint_to_load(self.config):
            notice("No checkpoint is loaded: to use one, pass checkpoint.resume=true or checkpoint.resume_file=FILE.")
        results = [self._answer(dataset).result(self.metrics, dataset) for dataset in datasets]
        if not (results and is_master()):
            return
        folder = Path((self.config.evaluation.predict and self.config.env.report_dir) or self.config.env.save_dir)
        for result in results:
            self.writer.log_progress({"split": result.split, **result.metrics})
            result.write(folder)
        if count := self.config.evaluation.examples:
            rows = datasets[-1].examples(results[-1].predictions, count)
            show_table("Examples", list(rows[0]), [list(row.values()) for row in rows])
        show_results(results)
        notice(f"The results are in {folder}")
