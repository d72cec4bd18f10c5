"""Scoring a split: each question once and in input order, whatever the batch size and the number of processes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from mmf.common.sample import SampleList
from mmf.modules.metrics import Metrics
from torch import Tensor, distributed

from mmf_dpt.console import ProgressBar
from mmf_dpt.scoring.results import Result


@dataclass
class Outputs:
    """What is kept of a split's batches: predictions, the fields that metrics read, and summed losses."""

    predictions: list[dict[str, Any]] = field(default_factory=list)
    columns: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    loss_sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    questions: int = 0

    def extend(self, other: "Outputs") -> None:
        self.predictions += other.predictions
        self.questions += other.questions
        for name, parts in other.columns.items():
            self.columns[name] += parts
        for name, total in other.loss_sums.items():
            self.loss_sums[name] += total

    def losses(self) -> dict[str, float]:
        return {name: total / self.questions for name, total in self.loss_sums.items()}

    def metrics(self, metrics: Metrics, dataset: Any) -> dict[str, float]:
        """Each metric over the whole split, by its registry name."""
        report = SampleList({name: torch.cat(parts) for name, parts in self.columns.items()})
        report.dataset_name, report.dataset_type = dataset.dataset_name, dataset.dataset_type
        return {name: float(metric(report, report)) for name, metric in metrics.metrics.items()}

    def result(self, metrics: Metrics, dataset: Any) -> Result:
        """MMF computes losses only where there are targets, so they tell whether the split is labelled."""
        values = self.metrics(metrics, dataset) if self.loss_sums else {}
        named = {metrics.metrics[key].name: value for key, value in values.items()}
        scaled = {name: value * (100 if name.endswith("accuracy") else 1) for name, value in named.items()}
        return Result(split_name(dataset), self.predictions, scaled)


@torch.no_grad()
def collect(
    dataset: Any, batches: Iterable[SampleList], forward: Callable[[SampleList], Any], fields: set[str]
) -> Outputs:
    """Run this process's `batches`, and return the outputs of all processes."""
    own = Outputs()
    processes = distributed.get_world_size() if distributed.is_initialized() else 1
    with ProgressBar(f"Answering {split_name(dataset)}", len(dataset)) as bar:
        for batch in batches:
            report = forward(batch)
            columns = {name: [report[name].cpu()] for name in fields if isinstance(report.get(name), Tensor)}
            losses = {name: loss.mean().item() * report.batch_size for name, loss in report.losses.items()}
            own.extend(Outputs(dataset.format_for_prediction(report), columns, losses, report.batch_size))
            bar.advance(min(report.batch_size * processes, len(dataset) - bar.done))
    if processes == 1:
        return own
    gathered: list[Any] = [None] * processes
    distributed.all_gather_object(gathered, own)
    whole = Outputs()
    for outputs in gathered:
        whole.extend(outputs)
    return whole


def split_name(dataset: Any) -> str:
    return getattr(dataset, "split", dataset.dataset_type)
