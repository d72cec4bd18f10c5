"""MMF's checkpoint files, kept safe: each appears whole, and none of an earlier run is overwritten."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any

from mmf.utils.checkpoint import Checkpoint
from mmf.utils.distributed import is_master, synchronize
from omegaconf import OmegaConf

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.atomic import publish, write_text
from mmf_dpt.files.pickles import load_torch
from mmf_dpt.files.runs import ANSWER_LIST, CURVES
from mmf_dpt.mmf_compat.checkpoint import KeepingCheckpoint
from mmf_dpt.plugins.datasets.dataset import ImageQuestions
from mmf_dpt.plugins.datasets.plain import PlainQuestions
from mmf_dpt.plugins.models.t5 import T5Model
from mmf_dpt.plugins.trainer.resuming import (
    changed_options,
    require_same_batch,
    require_same_questions,
    write_record,
)


class SafeCheckpoint(KeepingCheckpoint):
    """MMF's `Checkpoint`, which here writes each file elsewhere first, and then renames it."""

    saved_update: int | None = None  # The last that this job saved.
    loaded_config: Mapping[str, Any] | None = None  # That of the last checkpoint that it read.

    def begin(self) -> None:
        """Start training: keep what this run would replace, and record what it trains on."""
        synchronize()  # Other processes may still be loading an earlier run's files.
        if not is_master():
            return
        trainer = self.trainer
        folder = Path(self.save_dir)
        checksums = {
            role: split.checksum
            for role, split in trainer.datasets.items()
            if role != "test" and isinstance(split, ImageQuestions)
        }
        if self.goes_on:
            require_same_questions(folder, checksums)
        will_score = trainer.roles.get("val") or trainer.roles.get("test")
        is_finished = trainer.num_updates >= trainer.max_updates
        hub_folders = [trainer.model.export_folder] if isinstance(trainer.model, T5Model) else []
        self.make_room(will_score or is_finished, hub_folders)
        write_record(folder, checksums)
        if isinstance(training := trainer.datasets["train"], PlainQuestions):
            write_text(folder / ANSWER_LIST, json.dumps(training.pipeline.info.answers))
        if not trainer.num_updates:  # The curves of a run that ended before its first save.
            (folder / CURVES).unlink(missing_ok=True)
        self.write_config()

    def save(self, update: int, iteration: int | None = None, update_best: bool = False) -> None:
        if not is_master():
            return
        with self._staged() as staged:
            Checkpoint.save(staged, update, iteration, update_best)
            _keep_one_copy(Path(staged.ckpt_foldername).rglob("*.ckpt"))
        self.saved_update = update
        self.trainer.dashboards.log_checkpoint(self._path("current"))
        keep = self.config.checkpoint.max_to_keep
        if keep >= 0:
            numbered = Path(self.models_foldername).glob("model_*.ckpt")
            newest_first = sorted(numbered, key=lambda path: path.stat().st_mtime_ns, reverse=True)
            for path in newest_first[keep:]:
                path.unlink()

    def finalize(self) -> None:
        if is_master():
            with self._staged() as staged:
                Checkpoint.finalize(staged)

    def restore(self) -> None:
        """Load the best weights. MMF's waits for all processes, though its early stopping calls it on only one."""
        if self._path("best").is_file():
            self._load(str(self._path("best")), force=True)

    def load_state_dict(self) -> None:
        """Load what the config names. A run that counts from 0 does not compete with that checkpoint's best score."""
        fresh = dict(vars(self.trainer.early_stopping))
        groups = [dict(group) for group in self.trainer.optimizer.param_groups]
        super().load_state_dict()
        if not self.trainer.num_updates:
            vars(self.trainer.early_stopping).update(fresh)
        if self.loaded_config and "train" in self.trainer.roles:
            self._follow_changes(self.loaded_config, groups)

    def _follow_changes(self, before: Mapping[str, Any], configured_groups: list[dict[str, Any]]) -> None:
        """Name the options that differ from the checkpoint's. Its optimizer would bring back its own learning rate."""
        now: Any = OmegaConf.to_container(self.config, resolve=True)
        changes = changed_options(before, now)
        if self.trainer.num_updates:
            require_same_batch(before, now)
        if changes:
            notice(f"Since the checkpoint: {join_names(changes.values(), 20)}.")
        if any(key.startswith("optimizer.") or key.endswith(".head_lr_factor") for key in changes):
            for group, configured in zip(self.trainer.optimizer.param_groups, configured_groups, strict=True):
                group.pop("initial_lr", None)
                group.update(configured)

    def _torch_load(self, file: str) -> Any:
        """Read a checkpoint safely, and note when its best score was: MMF forgets, and loses patience too soon."""
        content = load_torch(Path(file), mapped=False)
        self.trainer.early_stopping.best_monitored_update = content.get("best_update", 0)
        self.loaded_config = content.get("config")
        return content

    def _path(self, name: str) -> Path:
        return Path(self.save_dir, f"{self.ckpt_prefix}{name}.ckpt")

    @contextmanager
    def _staged(self) -> Iterator[Checkpoint]:
        """A copy that writes elsewhere. Its files then take their places by renames, best.ckpt before current.ckpt."""
        self._require_finite_weights()
        partial = Path(self.save_dir, ".partial")
        staged = copy(self)
        shutil.rmtree(partial, ignore_errors=True)
        (partial / "models").mkdir(parents=True)
        staged.ckpt_foldername = str(partial)
        staged.models_foldername = str(partial / "models")
        staged.max_to_keep = -1  # Git main would prune too.
        staged.pth_filepath = str(partial / Path(self.pth_filepath).name)
        try:
            yield staged
            for path in sorted(filter(Path.is_file, partial.rglob("*"))):
                publish(path, Path(self.save_dir, path.relative_to(partial)))
        finally:
            shutil.rmtree(partial)

    def _require_finite_weights(self) -> None:
        if not all(weight.isfinite().all() for weight in self.trainer.model.parameters() if weight.requires_grad):
            raise UserError(
                f"The weights are not finite at update {self.trainer.num_updates}, and were not saved. "
                "Try a lower learning rate."
            )


def _keep_one_copy(equal_files: Iterable[Path]) -> None:
    """Make the files hard links to one, where the file system has those."""
    first, *others = equal_files
    for path in others:
        link = path.with_suffix(".link")
        with suppress(OSError):
            link.hardlink_to(first)
            link.replace(path)
