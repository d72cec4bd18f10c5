"""Scoring a split: each question once and in input order, whatever the batch size and the number of processes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import isnan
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
        """MMF's datasets do not say whether they are labelled, but a model computes losses only with targets."""
        if not getattr(dataset, "is_labelled", self.loss_sums):
            return Result(split_name(dataset), self.predictions, {})
        values, shown = self.metrics(metrics, dataset), {}
        for key, metric in metrics.metrics.items():
            in_percent = getattr(metric, "is_share", metric.name.endswith("accuracy"))
            shown[metric.name] = None if isnan(values[key]) else values[key] * (100 if in_percent else 1)
        scores = None
        if hasattr(dataset, "score") and "answer" in self.columns:
            scores = dataset.score(*(torch.cat(self.columns[name]) for name in ("row", "answer")))
        return Result(split_name(dataset), self.predictions, shown, scores)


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
