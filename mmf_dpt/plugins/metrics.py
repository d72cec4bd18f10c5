"""Exact-match accuracy, as a share from 0 to 1 like MMF's own metrics."""

from collections.abc import Mapping

from mmf.common.registry import registry
from mmf.modules.metrics import BaseMetric
from torch import Tensor


@registry.register_metric("dpt_accuracy")
class Accuracy(BaseMetric):
    """A true answer that is not in the answer list counts as a miss."""

    key, field = "accuracy", "answer"

    def __init__(self) -> None:
        super().__init__(self.key)
        self.required_params = [self.field, "label"]

    def calculate(self, batch: Mapping[str, Tensor], output: Mapping[str, Tensor]) -> Tensor:
        return (output[self.field] == batch["label"]).double().mean()


@registry.register_metric("dpt_mlm_accuracy")
class MlmAccuracy(Accuracy):
    """The accuracy before reranking."""

    key, field = "mlm_accuracy", "mlm_answer"
