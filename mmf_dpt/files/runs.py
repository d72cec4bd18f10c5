"""A run's folder: the job that holds it, and which checkpoint loads to train on, to answer or to explain a score."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from mmf_dpt.errors import UserError
from mmf_dpt.files.pickles import load_torch

BEST, CURRENT = "best.ckpt", "current.ckpt"
CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.json"
SCORED_FILE = "scored.csv"
PLAIN_SCORED_FILE = "transformers_scored.csv"  # The answers of its last export for transformers.
SPLITS_FOLDER = "splits"
CURVES = "curves.jsonl"
RECORD = "run.json"
ANSWER_LIST = "answer_list.json"  # Of a model without DPT, whose checkpoints do not hold it.

RESULTS = (METRICS_FILE, PREDICTIONS_FILE, SCORED_FILE, SPLITS_FOLDER)
WEIGHTS = ("*.ckpt", "models/*.ckpt", "*_final.pth")
WHOLE_RUN = (*RESULTS, *WEIGHTS, CONFIG_FILE, CURVES, RECORD, ANSWER_LIST, PLAIN_SCORED_FILE)

# In each finished run of a sweep. It is written last, and holds the digest of the settings that were run.
SWEEP_STAMP = "finished.txt"

# Where a state dict keeps what is not a tensor.
EXTRA_STATE = "_extra_state"

# The data workers of a job that was killed hold its folder until they notice, which takes them up to five seconds.
SECONDS_TO_WAIT_FOR_A_FOLDER = 7


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other jobs out of `folder`. The system ends the hold with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        hold = FileLock(folder / ".lock").acquire(SECONDS_TO_WAIT_FOR_A_FOLDER)
    except Timeout as error:
        raise UserError(f"Another job is running in {folder}. Wait for it, or name another env.save_dir.") from error
    with hold:
        yield


def files_in(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def move_aside(folder: Path, patterns: Iterable[str], copied: Iterable[str] = ()) -> Path:
    """Move what matches `patterns` to a new `earlier/<number>`, which is returned. What matches `copied` stays too."""
    numbered = (folder / "earlier" / str(number) for number in count(1))
    destination = next(path for path in numbered if not path.exists())
    destination.mkdir(parents=True)
    for path in files_in(folder, copied):
        shutil.copy2(path, destination)
    for path in files_in(folder, patterns):
        moved = destination / path.relative_to(folder)
        moved.parent.mkdir(exist_ok=True)
        path.rename(moved)
    return destination


def final_weights(run: Path, model: str = "dpt") -> Path:
    """The weights that a finished run of `model` scored. `run` is its folder, or else names the file itself."""
    return run / f"{model}_final.pth" if run.is_dir() else run


def use_scored_weights(config: DictConfig) -> None:
    """Make `checkpoint.resume` name the weights that are the run's result, for a job that does not train.

    MMF would load the last ones, where validation may have picked others. A stopped run has its best so far.
    """
    options = config.checkpoint
    folder = Path(config.env.save_dir)
    choices = [final_weights(folder, config.model), folder / BEST, folder / CURRENT]
    if options.resume_best:
        choices.insert(0, folder / BEST)
    saved = [path for path in choices if path.is_file()]
    if options.resume and saved:
        options.resume_file = str(saved[0])
        options.resume = False
        options.resume_pretrained = False


def checkpoint_to_load(config: DictConfig) -> Path | None:
    """The file that MMF's `checkpoint` options will load as a whole model."""
    options = config.checkpoint
    names = [BEST, CURRENT] if options.resume_best else [CURRENT, BEST]
    preferred, other = (Path(config.env.save_dir, name) for name in names)
    if options.resume and preferred.is_file():
        return preferred
    if options.resume_file is None:
        return other if options.resume and other.is_file() else None
    if not Path(options.resume_file).is_file():
        raise UserError(f"checkpoint.resume_file names {options.resume_file}, which is not a file.")
    return None if loads_parts(config) else Path(options.resume_file)


def loads_parts(config: DictConfig) -> bool:
    """Whether MMF copies only the parts of a checkpoint that `pretrained_state_mapping` names."""
    return bool(config.checkpoint.resume_pretrained and config.checkpoint.pretrained_state_mapping)


def weights_behind_results(folder: Path, config: Mapping[str, Any]) -> Path:
    """The weights that gave the results in `folder`, whose config.yaml is `config`. They may be gone."""
    loaded = config["checkpoint"]["resume_file"]
    if loaded and "train" not in config["run_type"]:
        return Path(loaded)
    return final_weights(folder, config["model"])


def read_state(path: Path) -> dict[str, Any]:
    """The model's state dict in a checkpoint or a file of final weights."""
    content = load_torch(path)
    state = content.get("model", content)
    return {key.removeprefix("module."): value for key, value in state.items()}
