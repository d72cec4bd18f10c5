"""MMF's checkpoint files, kept safe: each appears whole, and none of an earlier run is overwritten."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from itertools import count
from pathlib import Path
from typing import Any

from mmf.utils.checkpoint import Checkpoint
from mmf.utils.distributed import is_master, synchronize
from omegaconf import OmegaConf

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.pickles import load_torch
from mmf_dpt.plugins.protocols import TracedSplit, WritesHubFolder
from mmf_dpt.plugins.trainer.resuming import (
    RECORD,
    changed_options,
    require_same_batch,
    require_same_questions,
    write_record,
)
from mmf_dpt.scoring.scored import SCORED_FILE
from mmf_dpt.training.curves import CURVES

# What a run replaces besides its checkpoints.
RESULTS = ("config.yaml", "metrics.json", "predictions.json", SCORED_FILE, "splits", CURVES, RECORD)


class SafeCheckpoint(Checkpoint):
    """MMF's `Checkpoint`, which here writes each file elsewhere first, and then renames it."""

    saved_update: int | None = None  # The last that this job saved.
    loaded_config: Mapping[str, Any] | None = None  # That of the last checkpoint that it read.

    def save_config(self) -> None:
        """Nothing. Training writes it in `begin`, once the earlier run's is safe; scoring, with its results."""

    def begin(self) -> None:
        """Start training. Unless this run goes on with the folder's, move that one's files to `earlier/<number>`."""
        synchronize()  # Other processes may still be loading one of them.
        if not is_master():
            return
        folder = Path(self.save_dir)
        resumable = [path for path in (self._path("best"), self._path("current")) if path.is_file()]
        weights = [
            path for path in (*folder.glob("models/*.ckpt"), Path(self.pth_filepath), *resumable) if path.exists()
        ]
        goes_on = self.config.checkpoint.resume and resumable
        checksums = {
            role: split.checksum
            for role, split in self.trainer.datasets.items()
            if role != "test" and isinstance(split, TracedSplit)
        }
        if goes_on:
            require_same_questions(folder, checksums)
        elif weights:
            self._move_aside(weights)
        write_record(folder, checksums)
        if not self.trainer.num_updates:  # The curves of a run that ended before its first save.
            (folder / CURVES).unlink(missing_ok=True)
        super().save_config()

    def _move_aside(self, weights: list[Path]) -> None:
        folder = Path(self.save_dir)
        numbered = (folder / "earlier" / str(number) for number in count(1))
        destination = next(path for path in numbered if not path.exists())
        results = [folder / name for name in RESULTS]
        if isinstance(self.trainer.model, WritesHubFolder):
            results.append(folder / self.trainer.model.export_folder)
        for path in [*results, *weights]:
            if path.exists():
                moved = destination / path.relative_to(folder)
                moved.parent.mkdir(parents=True, exist_ok=True)
                path.rename(moved)
        notice(f"Moved an earlier run to {destination}. To go on with a run, pass checkpoint.resume=true.")

    def save(self, update: int, iteration: int | None = None, update_best: bool = False) -> None:
        if not is_master():
            return
        with self._staged() as staged:
            Checkpoint.save(staged, update, iteration, update_best)
            _keep_one_copy(Path(staged.ckpt_foldername).rglob("*.ckpt"))
        self.saved_update = update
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
                with path.open("rb+") as file:
                    os.fsync(file)
                path.replace(Path(self.save_dir, path.relative_to(partial)))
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
