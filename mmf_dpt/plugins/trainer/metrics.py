"""The benchmarks' official metrics as MMF metrics. Like MMF's own, a share runs from 0 to 1."""

from collections.abc import Mapping
from math import nan
from typing import Any, ClassVar, Protocol, runtime_checkable

from mmf.common.registry import registry
from mmf.modules.metrics import BaseMetric
from torch import Tensor

from mmf_dpt.errors import UserError
from mmf_dpt.plugins.datasets.dataset import ImageQuestions
from mmf_dpt.scoring.grounding import RANKS
from mmf_dpt.scoring.scores import MetricValue, Scores, Unavailable


@runtime_checkable
class ScoredSplit(Protocol):
    """A dataset with an official way to score answers."""

    def score(self, rows: Tensor, answers: Tensor, /) -> Scores:
        """The scores of a model's `answers` to the examples `rows`."""


class OfficialMetric(BaseMetric):
    """The dataset's metric `official_name`, for the answers in the model's output `field`. NaN if it is unavailable."""

    key: ClassVar[str]  # Its name in metrics.json, and after "dpt_" in a config.
    official_name: ClassVar[str]
    field: ClassVar[str]
    is_share: ClassVar[bool]

    def __init__(self) -> None:
        super().__init__(self.key)
        self.required_params = ["row", self.field]

    def calculate(self, batch: Mapping[str, Any], output: Mapping[str, Any]) -> float:
        if self.field not in output:  # The declarer generates nothing while it trains.
            return nan
        dataset = registry.get(f"{batch['dataset_name']}_{batch['dataset_type']}_dataset")
        if "row" not in batch:
            raise UserError(f"dpt_{self.key} needs a dataset of questions and, on MMF's own, training.trainer=dpt.")
        value = self._value(dataset, batch["row"], output[self.field])
        if value is None or isinstance(value, Unavailable):
            return nan
        return value / 100 if self.is_share else value

    def _value(self, dataset: ScoredSplit, rows: Tensor, answers: Tensor) -> MetricValue | None:
        return dataset.score(rows, answers).metrics.get(self.official_name)


@registry.register_metric("dpt_attention")
class AttentionMetric(OfficialMetric):
    """How often the most attended region lies on an object that the question names."""

    key = "attention"
    field = "focus"
    is_share = True

    def _value(self, dataset: ScoredSplit, rows: Tensor, answers: Tensor) -> MetricValue | None:
        return dataset.score_attention(rows, answers) if isinstance(dataset, ImageQuestions) else None


def _register(key: str, official_name: str | None = None, field: str = "answer", is_share: bool = True) -> None:
    settings = {"key": key, "official_name": official_name or key, "field": field, "is_share": is_share}
    registry.register_metric(f"dpt_{key}")(type(f"OfficialMetric_{key}", (OfficialMetric,), settings))


for _share in ("accuracy", "binary", "open", "consistency", "validity", "plausibility"):
    _register(_share)
for _rank in RANKS:
    _register(f"recall@{_rank}")
_register("mlm_accuracy", "accuracy", "mlm_answer")  # Before reranking.
for _number in ("distribution", "bleu", "fallbacks"):
    _register(_number, is_share=False)
