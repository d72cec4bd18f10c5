"""What is kept of each question that a run scores, and the metrics of a whole split from that."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import isnan
from typing import Any

import numpy as np
import torch
from mmf.common.report import Report
from mmf.common.sample import SampleList
from mmf.datasets.base_dataset import BaseDataset
from mmf.modules.metrics import Accuracy, BaseMetric, Metrics, VQAAccuracy
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.evaluation.table import Entry
from mmf_dpt.model.answers import require_finite_scores
from mmf_dpt.plugins.datasets.dataset import BatchedDataset, ImageQuestions
from mmf_dpt.plugins.trainer.metrics import OfficialMetric, ScoredSplit
from mmf_dpt.scoring.results import Result

# MMF's metrics that are a mean over questions. Each question's value is kept, in place of its scores and targets.
MEANS = (Accuracy, VQAAccuracy)


def entries_of(report: Report, dataset: BaseDataset, metrics: Metrics) -> Iterator[Entry]:
    """For each question of a batch: its `predictions`, `losses` and any row of scored.csv, and what metrics read."""
    if isinstance(report.get("scores"), Tensor):
        require_finite_scores(report.scores)
    count = report.batch_size
    is_labelled = _is_labelled(dataset, report.losses)
    columns = _read_by_metrics(report, metrics) if is_labelled else {}
    arrays = {name: _as_array(column) for name, column in columns.items()}
    losses = {name: loss.mean().item() for name, loss in report.losses.items()}
    predictions = dataset.format_for_prediction(report)
    is_listed = is_labelled and isinstance(dataset, ImageQuestions) and "confidence" in report
    for row, scored in enumerate(dataset.scored_rows(report) if is_listed else [None] * count):
        # A dataset may write several predictions for each question.
        own = predictions[len(predictions) * row // count : len(predictions) * (row + 1) // count]
        fields = {"predictions": own, "losses": losses, "scored": scored}
        yield Entry(fields, {name: array[row : row + 1].copy() for name, array in arrays.items()})


def _as_array(column: Tensor) -> NDArray[Any]:
    """NumPy has no bf16."""
    return (column.float() if column.dtype == torch.bfloat16 else column).cpu().numpy()


def _read_by_metrics(report: Report, metrics: Metrics) -> dict[str, Tensor]:
    columns = {}
    for key, metric in metrics.metrics.items():
        if type(metric) in MEANS:
            columns[key] = _per_question(metric, report)
        else:
            columns |= {name: report[name] for name in metric.required_params if isinstance(report.get(name), Tensor)}
    return columns


def _per_question(metric: BaseMetric, report: Report) -> Tensor:
    """The value [B] of one of MEANS for each question."""
    values = []
    for scores, targets in zip(report.scores.float().cpu().split(1), report.targets.cpu().split(1), strict=True):
        question = {"scores": scores, "targets": targets}
        values.append(float(metric(question, question)))
    return torch.tensor(values)


@dataclass(frozen=True)
class SplitOutputs:
    """Of all questions of a `dataset`: the `columns` that metrics read, and the mean of each loss."""

    dataset: BaseDataset
    columns: dict[str, Tensor]
    losses: dict[str, float]

    @classmethod
    def of(cls, dataset: BaseDataset, entries: Iterable[Entry]) -> "SplitOutputs":
        contents: dict[str, bytearray] = defaultdict(bytearray)  # An array for each question would take far more.
        last = {}
        loss_sums: Counter[str] = Counter()
        for entry in entries:
            loss_sums.update(entry.fields["losses"])
            last = entry.arrays
            for name, array in entry.arrays.items():
                contents[name] += array.tobytes()
        columns = {
            name: torch.from_numpy(np.frombuffer(contents[name], array.dtype).reshape(-1, *array.shape[1:]))
            for name, array in last.items()
        }
        return cls(dataset, columns, {name: total / len(dataset) for name, total in loss_sums.items()})

    def metrics(self, metrics: Metrics) -> dict[str, float]:
        """Each metric over the whole split, by its name in the config."""
        report = SampleList(self.columns)
        report.dataset_name = self.dataset.dataset_name
        report.dataset_type = self.dataset.dataset_type
        values = {}
        for key, metric in metrics.metrics.items():
            values[key] = float(report[key].double().mean() if type(metric) in MEANS else metric(report, report))
        return values

    def result(self, metrics: Metrics, predictions: Callable[[], Iterable[Mapping[str, Any]]]) -> Result:
        """The split's result, with shares in percent."""
        dataset = self.dataset
        if not _is_labelled(dataset, self.losses):
            return Result(split_name(dataset), len(dataset), predictions, {})
        shown: dict[str, float | None] = {}
        for key, value in self.metrics(metrics).items():
            metric = metrics.metrics[key]
            is_official = isinstance(metric, OfficialMetric)
            is_share = metric.is_share if is_official else type(metric) in MEANS
            scaled = 100 * value if is_share else value
            shown[metric.key if is_official else key] = None if isnan(value) else scaled
        answered = (self.columns["row"], self.columns["answer"]) if "answer" in self.columns else None
        scores = dataset.score(*answered) if answered and isinstance(dataset, ScoredSplit) else None
        result = Result(split_name(dataset), len(dataset), predictions, shown, scores)
        if not isinstance(dataset, ImageQuestions):
            return result
        return replace(result, made_from=dataset.made_from(), seen=dataset.seen(*answered) if answered else None)


def need_only_answers(metrics: Metrics) -> bool:
    """Whether no metric reads any score but the best."""
    return all(type(metric) in MEANS or isinstance(metric, OfficialMetric) for metric in metrics.metrics.values())


def _is_labelled(dataset: BaseDataset, losses: Mapping[str, object]) -> bool:
    """MMF's datasets do not say, but a model computes losses only with targets."""
    return dataset.is_labelled if isinstance(dataset, BatchedDataset) else bool(losses)


def split_name(dataset: BaseDataset) -> str:
    """The name under which a split's results are filed. One of MMF's has only its role."""
    return dataset.split if isinstance(dataset, BatchedDataset) else dataset.dataset_type
