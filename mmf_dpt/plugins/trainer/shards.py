"""A split's outputs on disk, block by block: memory stays flat, and a job that was killed goes on from its last one."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from mmf_dpt import __version__
from mmf_dpt.files.atomic import atomic_file
from mmf_dpt.files.cache import digest
from mmf_dpt.plugins.protocols import DescribedSplit
from mmf_dpt.plugins.trainer.evaluation import Outputs


def answers_key(config: DictConfig, model: torch.nn.Module, dataset: Any, precision: str) -> str:
    """Stands for all that decides a split's outputs, so that only the same job goes on with them."""
    weights = hashlib.sha256()
    for value in model.state_dict().values():
        if torch.is_tensor(value):
            weights.update(value.cpu().reshape(-1).view(torch.uint8).numpy().data)
        elif isinstance(value, dict):
            weights.update(repr([value.get("fits"), value.get("confidence")]).encode())
    sections = (config.model_config, config.dataset_config, config.evaluation.metrics)
    options = [OmegaConf.to_container(section, resolve=True) for section in sections]
    data = [dataset.dataset_type, len(dataset), dataset.key if isinstance(dataset, DescribedSplit) else None]
    return digest([__version__, weights.hexdigest(), options, data, precision])


class PredictionShards:
    """The numbered files of one split's blocks of outputs. Iterating gives the predictions."""

    def __init__(self, save_dir: Path, key: str) -> None:
        self.folder = save_dir / ".answers" / key

    def _paths(self) -> list[Path]:
        numbered = (self.folder / f"{number}.pt" for number in count())
        return list(takewhile(Path.is_file, numbered))

    def append(self, block: Outputs) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_file(self.folder / f"{len(self._paths())}.pt") as partial, partial.open("wb") as file:
            torch.save(vars(block), file)

    def blocks(self) -> Iterator[Outputs]:
        return (Outputs(**torch.load(path, weights_only=True)) for path in self._paths())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (prediction for block in self.blocks() for prediction in block.predictions)

    def scored_rows(self) -> Iterator[dict[str, Any]]:
        return (row for block in self.blocks() for row in block.scored)

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # It may hold another job's.
            self.folder.parent.rmdir()
