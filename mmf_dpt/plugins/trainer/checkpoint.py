"""MMF's checkpoint files, kept safe: each appears whole, and none of an earlier run is overwritten."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import count
from pathlib import Path
from typing import Any

from mmf.utils.checkpoint import Checkpoint
from mmf.utils.distributed import is_master, synchronize

from mmf_dpt.console import notice
from mmf_dpt.files.pickles import load_torch
from mmf_dpt.training.curves import CURVES

# What a run replaces besides its checkpoints.
RESULTS = ("config.yaml", "metrics.json", "predictions.json", "splits", CURVES)


class SafeCheckpoint(Checkpoint):
    def save_config(self) -> None:
        """A run that trains writes it in `begin`, once the earlier run's is safe. Another, with its results."""

    def begin(self) -> None:
        """Unless this run goes on with the folder's, move that one's files to `earlier/<number>`."""
        synchronize()  # Other processes may still be loading one of them.
        if not is_master():
            return
        folder, saved = Path(self.save_dir), [path for path in map(self._path, ("best", "current")) if path.is_file()]
        weights = [*folder.glob("models/*.ckpt"), *filter(Path.is_file, [Path(self.pth_filepath)]), *saved]
        if weights and not (self.config.checkpoint.resume and saved):
            place = next(path for number in count(1) if not (path := folder / "earlier" / str(number)).exists())
            exported = getattr(self.trainer.model, "export_folder", None)
            results = [folder / name for name in (*RESULTS, exported) if name]
            for path in [*filter(Path.exists, results), *weights]:
                (place / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                path.rename(place / path.relative_to(folder))
            notice(f"Moved an earlier run to {place}. To go on with a run, pass checkpoint.resume=true.")
        if not self.trainer.num_updates:  # Of a run that ended before its first save.
            (folder / CURVES).unlink(missing_ok=True)
        super().save_config()

    def save(self, update: int, iteration: int | None = None, update_best: bool = False) -> None:
        if not is_master():
            return
        with self._staged() as staged:
            Checkpoint.save(staged, update, iteration, update_best)
        if (keep := self.config.checkpoint.max_to_keep) >= 0:
            numbered = Path(self.models_foldername).glob("model_*.ckpt")
            for path in sorted(numbered, key=lambda path: path.stat().st_mtime_ns, reverse=True)[keep:]:
                path.unlink()

    def finalize(self) -> None:
        if is_master():
            with self._staged() as staged:
                Checkpoint.finalize(staged)

    def restore(self) -> None:
        """MMF's waits for all processes, though its early stopping calls it on only one."""
        if self._path("best").is_file():
            self._load(str(self._path("best")), force=True)

    def load_state_dict(self) -> None:
        """A run that counts from 0 does not compete with the best score of the run whose weights it takes."""
        fresh = dict(vars(self.trainer.early_stopping))
        super().load_state_dict()
        if not self.trainer.num_updates:
            vars(self.trainer.early_stopping).update(fresh)

    def _torch_load(self, file: str) -> Any:
        """MMF forgets when the best score was, and so loses patience too soon."""
        content = load_torch(Path(file), mapped=False)
        self.trainer.early_stopping.best_monitored_update = content.get("best_update", 0)
        return content

    def _path(self, name: str) -> Path:
        return Path(self.save_dir, f"{self.ckpt_prefix}{name}.ckpt")

    @contextmanager
    def _staged(self) -> Iterator[Checkpoint]:
        """A copy that writes elsewhere. Its files then take their places by renames, best.ckpt before current.ckpt."""
        partial, staged = Path(self.save_dir, ".partial"), copy(self)
        shutil.rmtree(partial, ignore_errors=True)
        (partial / "models").mkdir(parents=True)
        staged.ckpt_foldername, staged.models_foldername = str(partial), str(partial / "models")
        staged.max_to_keep = -1  # Git main would prune too.
        staged.pth_filepath = str(partial / Path(self.pth_filepath).name)
        yield staged
        for path in sorted(filter(Path.is_file, partial.rglob("*"))):
            with path.open("rb+") as file:
                os.fsync(file)
            path.replace(Path(self.save_dir, path.relative_to(partial)))
        shutil.rmtree(partial)
