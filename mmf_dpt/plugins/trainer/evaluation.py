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
from mmf_dpt.model.answers import require_finite_scores
from mmf_dpt.plugins.protocols import DescribedSplit, ListsScoredQuestions, ScoredSplit, TracedSplit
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
    scored: list[dict[str, Any]] = field(default_factory=list)  # For labelled questions that our model answered.

    @classmethod
    def of(cls, report: Any, dataset: Any, metrics: Metrics) -> "Outputs":
        """From the `report` of one batch."""
        if isinstance(report.get("scores"), Tensor):
            require_finite_scores(report.scores)
        columns = {}
        if _is_labelled(dataset, report.losses):
            for key, metric in metrics.metrics.items():
                if type(metric) in MEANS:
                    columns[key] = [_per_question(metric, report)]
                else:
                    names = [name for name in metric.required_params if isinstance(report.get(name), Tensor)]
                    columns |= {name: [report[name].cpu()] for name in names}
        loss_sums = {name: loss.mean().item() * report.batch_size for name, loss in report.losses.items()}
        is_listed = isinstance(dataset, ListsScoredQuestions) and "confidence" in report
        scored = dataset.scored_rows(report) if is_listed and _is_labelled(dataset, report.losses) else []
        return cls(dataset.format_for_prediction(report), columns, loss_sums, report.batch_size, scored)

    @classmethod
    def joined(cls, parts: Iterable["Outputs"], with_predictions: bool = True) -> "Outputs":
        """All `parts`, one after the other."""
        whole = cls()
        columns: dict[str, list[Tensor]] = defaultdict(list)
        for part in parts:
            if with_predictions:
                whole.predictions += part.predictions
                whole.scored += part.scored
            whole.questions += part.questions
            for name, pieces in part.columns.items():
                columns[name] += pieces
            for name, total in part.loss_sums.items():
                whole.loss_sums[name] = whole.loss_sums.get(name, 0) + total
        whole.columns = {name: [torch.cat(pieces)] for name, pieces in columns.items()}
        return whole

    def reordered(self, order: list[int]) -> "Outputs":
        """The same, with the question at `order[n]` in place n."""
        predictions = [self.predictions[place] for place in order]
        columns = {name: [torch.cat(pieces)[order]] for name, pieces in self.columns.items()}
        scored = [self.scored[place] for place in order] if self.scored else []
        return Outputs(predictions, columns, self.loss_sums, self.questions, scored)

    def losses(self) -> dict[str, float]:
        """Each loss's mean."""
        return {name: total / self.questions for name, total in self.loss_sums.items()}

    def metrics(self, metrics: Metrics, dataset: Any) -> dict[str, float]:
        """Each metric over the whole split, by its name in the config."""
        report = SampleList({name: torch.cat(parts) for name, parts in self.columns.items()})
        report.dataset_name = dataset.dataset_name
        report.dataset_type = dataset.dataset_type
        values = {}
        for key, metric in metrics.metrics.items():
            values[key] = float(report[key].double().mean() if type(metric) in MEANS else metric(report, report))
        return values

    def result(self, metrics: Metrics, dataset: Any, predictions: Iterable[Mapping[str, Any]]) -> Result:
        """The split's result, with shares in percent."""
        if not _is_labelled(dataset, self.loss_sums):
            return Result(split_name(dataset), self.questions, predictions, {})
        shown: dict[str, float | None] = {}
        for key, value in self.metrics(metrics, dataset).items():
            metric = metrics.metrics[key]
            is_official = isinstance(metric, OfficialMetric)
            is_share = metric.is_share if is_official else type(metric) in MEANS
            scaled = 100 * value if is_share else value
            shown[metric.key if is_official else key] = None if isnan(value) else scaled
        scores = None
        if isinstance(dataset, ScoredSplit) and "answer" in self.columns:
            scores = dataset.score(torch.cat(self.columns["row"]), torch.cat(self.columns["answer"]))
        made_from = dataset.made_from() if isinstance(dataset, TracedSplit) else None
        seen = None
        if isinstance(dataset, ListsScoredQuestions) and "answer" in self.columns:
            seen = dataset.seen(torch.cat(self.columns["row"]), torch.cat(self.columns["answer"]))
        return Result(split_name(dataset), self.questions, predictions, shown, scores, made_from, seen=seen)


def need_only_answers(metrics: Metrics) -> bool:
    """Whether no metric reads any score but the best."""
    return all(type(metric) in MEANS or isinstance(metric, OfficialMetric) for metric in metrics.metrics.values())


def _is_labelled(dataset: Any, losses: Mapping[str, Any]) -> bool:
    """MMF's datasets do not say, but a model computes losses only with targets."""
    return dataset.is_labelled if isinstance(dataset, DescribedSplit) else bool(losses)


def _per_question(metric: Any, report: Any) -> Tensor:
    """The value [B] of one of MEANS for each question."""
    values = []
    for scores, targets in zip(report.scores.float().cpu().split(1), report.targets.cpu().split(1), strict=True):
        question = {"scores": scores, "targets": targets}
        values.append(float(metric(question, question)))
    return torch.tensor(values)


def answer_blocks(
    plan: ScoringPlan, answer: Callable[[Iterable[list[int]]], Iterator[Outputs]], name: str
) -> Iterator[Outputs]:
    """For each block of the plan, the outputs of all processes. `answer` gives those of this process's batches."""
    with ProgressBar(f"Answering {name}", plan.questions, plan.first) as bar:
        for block in plan.blocks():
            parts = []
            for part in answer(plan.batches(block)):
                parts.append(part)
                bar.advance(min(part.questions * plan.processes, block.stop - bar.done))
            outputs = Outputs.joined(parts)
            if plan.image_groups:
                outputs = outputs.reordered(plan.stretch(block).argsort().tolist())
            gathered = [outputs] * plan.processes
            if plan.processes > 1:
                distributed.all_gather_object(gathered, gathered[0])
            yield Outputs.joined(gathered)


def split_name(dataset: Any) -> str:
    """The name under which a split's results are filed. One of MMF's has only its role."""
    return dataset.split if isinstance(dataset, DescribedSplit) else dataset.dataset_type
