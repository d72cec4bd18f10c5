"""Scoring a split: each question once and in input order, whatever the batch size and the number of processes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import isnan
from typing import Any

import torch
from mmf.common.sample import SampleList
from mmf.modules.metrics import Accuracy, Metrics, VQAAccuracy
from torch import Tensor, distributed

from mmf_dpt.console import ProgressBar
from mmf_dpt.plugins.trainer.metrics import OfficialMetric
from mmf_dpt.scoring.results import Result
from mmf_dpt.training.batches import ScoringPlan

# MMF's metrics that are a mean over questions. Each question's value is kept, in place of its scores and targets.
MEANS = (Accuracy, VQAAccuracy)


@dataclass
class Outputs:
    """What is kept of some questions: their predictions, what metrics need of them, and their summed losses."""

    predictions: list[dict[str, Any]] = field(default_factory=list)
    columns: dict[str, list[Tensor]] = field(default_factory=dict)
    loss_sums: dict[str, float] = field(default_factory=dict)
    questions: int = 0

    @classmethod
    def of(cls, report: Any, dataset: Any, metrics: Metrics) -> "Outputs":
        columns = {}
        if _is_labelled(dataset, report.losses):
            for key, metric in metrics.metrics.items():
                if type(metric) in MEANS:
                    columns[key] = [_each_question(metric, report)]
                else:
                    wanted = (name for name in metric.required_params if isinstance(report.get(name), Tensor))
                    columns |= {name: [report[name].cpu()] for name in wanted}
        losses = {name: loss.mean().item() * report.batch_size for name, loss in report.losses.items()}
        return cls(dataset.format_for_prediction(report), columns, losses, report.batch_size)

    @classmethod
    def joined(cls, parts: Iterable["Outputs"], with_predictions: bool = True) -> "Outputs":
        whole = cls()
        columns: dict[str, list[Tensor]] = defaultdict(list)
        for part in parts:
            whole.predictions += part.predictions if with_predictions else []
            whole.questions += part.questions
            for name, pieces in part.columns.items():
                columns[name] += pieces
            for name, total in part.loss_sums.items():
                whole.loss_sums[name] = whole.loss_sums.get(name, 0) + total
        whole.columns = {name: [torch.cat(pieces)] for name, pieces in columns.items()}
        return whole

    def losses(self) -> dict[str, float]:
        return {name: total / self.questions for name, total in self.loss_sums.items()}

    def metrics(self, metrics: Metrics, dataset: Any) -> dict[str, float]:
        """Each metric over the whole split, by its name in the config."""
        report = SampleList({name: torch.cat(parts) for name, parts in self.columns.items()})
        report.dataset_name, report.dataset_type = dataset.dataset_name, dataset.dataset_type
        return {
            key: float(report[key].double().mean() if type(metric) in MEANS else metric(report, report))
            for key, metric in metrics.metrics.items()
        }

    def result(self, metrics: Metrics, dataset: Any, predictions: Iterable[Mapping[str, Any]]) -> Result:
        if not _is_labelled(dataset, self.loss_sums):
            return Result(split_name(dataset), self.questions, predictions, {})
        values, shown = self.metrics(metrics, dataset), {}
        for key, metric in metrics.metrics.items():
            in_percent = getattr(metric, "is_share", type(metric) in MEANS)
            shown[getattr(metric, "key", key)] = (
                None if isnan(values[key]) else values[key] * (100 if in_percent else 1)
            )
        scores = None
        if hasattr(dataset, "score") and "answer" in self.columns:
            scores = dataset.score(*(torch.cat(self.columns[name]) for name in ("row", "answer")))
        return Result(split_name(dataset), self.questions, predictions, shown, scores)


def need_only_answers(metrics: Metrics) -> bool:
    return all(type(metric) in MEANS or isinstance(metric, OfficialMetric) for metric in metrics.metrics.values())


def _is_labelled(dataset: Any, losses: Mapping[str, Any]) -> bool:
    """Not every dataset says so, but a model computes losses only with targets."""
    return bool(getattr(dataset, "is_labelled", losses))


def _each_question(metric: Any, report: Any) -> Tensor:
    pairs = zip(report.scores.float().cpu().split(1), report.targets.cpu().split(1), strict=True)
    rows = ({"scores": scores, "targets": targets} for scores, targets in pairs)
    return torch.tensor([float(metric(row, row)) for row in rows])


def answer_blocks(
    plan: ScoringPlan, batches: Iterator[SampleList], answer: Callable[[SampleList], Outputs], name: str
) -> Iterator[Outputs]:
    """For each block of the plan, the outputs of all processes. `batches` are this process's."""
    with ProgressBar(f"Answering {name}", plan.questions, plan.first) as bar:
        for block in plan.blocks():
            parts = []
            for _ in plan.batches(block):
                parts.append(answer(next(batches)))
                bar.advance(min(parts[-1].questions * plan.processes, block.stop - bar.done))
            gathered = [Outputs.joined(parts)] * plan.processes
            if plan.processes > 1:
                distributed.all_gather_object(gathered, gathered[0])
            yield Outputs.joined(gathered)


def split_name(dataset: Any) -> str:
    return getattr(dataset, "split", dataset.dataset_type)
