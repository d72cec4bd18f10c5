"""What the `dpt` trainer can use of a model or a dataset. MMF's own have none of it, and train all the same."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.model.confidence import Confidence
from mmf_dpt.scoring.scores import MetricValue, Scores
from mmf_dpt.scoring.seen import Mask, Seen
from mmf_dpt.training.batches import ImageGroups


@runtime_checkable
class DescribedSplit(Protocol):
    """A dataset that tells what it holds."""

    split: str  # The name under which its results are filed.
    is_labelled: bool
    key: object  # Changes when its content does.
    lengths: NDArray[np.integer] | None  # If set, a batch holds examples of like length.
    image_groups: ImageGroups | None  # If set, questions on one image are kept together.

    def examples(self, predictions: Iterable[Mapping[str, Any]], count: int) -> list[dict[str, str]]:
        """Up to `count` rows of a table that shows what the model answered."""


@runtime_checkable
class TracedSplit(Protocol):
    """A dataset that knows what a result on it is made from."""

    checksum: str  # Of its questions.

    def made_from(self) -> dict[str, str | None]:
        """The pretrained `weights`, the detector of the `features`, and the checksum of the `questions`."""


@runtime_checkable
class ScoredSplit(Protocol):
    """A dataset with an official way to score answers."""

    def score(self, rows: Tensor, answers: Tensor, /) -> Scores:
        """The scores of a model's `answers` to the examples `rows`."""


@runtime_checkable
class ListsScoredQuestions(Protocol):
    """A dataset that gives the rows of scored.csv."""

    set_aside: Any  # Of a training split: the dataset of its questions that only calibrate, or None.

    def scored_rows(self, report: Mapping[str, Any]) -> list[dict[str, Any]]: ...

    def seen(self, rows: Tensor, answers: Tensor, /) -> Seen | None:
        """What the model has trained on of the questions `rows`."""

    def fit_to_calibrate(self) -> Mask:
        """The questions that can calibrate a confidence."""


@runtime_checkable
class ScoresAttention(Protocol):
    """A dataset that knows where the objects are that its questions name."""

    def score_attention(self, rows: Tensor, boxes: Tensor, /) -> MetricValue:
        """How often the most attended `boxes` [N, 4] of the questions `rows` lie on such an object."""


@runtime_checkable
class PrunesCandidates(Protocol):
    """A model that can skip work while only its answers are wanted."""

    only_answers: bool
    gpu_eval_batch_size: int  # The least that keeps a GPU busy when scoring.


@runtime_checkable
class MayBePretrained(Protocol):
    """A model that knows whether it can answer without a checkpoint."""

    @property
    def needs_training(self) -> bool: ...


@runtime_checkable
class GivesConfidence(Protocol):
    """A model whose confidence is calibrated when training ends."""

    def set_confidence(self, confidence: Confidence) -> None: ...


@runtime_checkable
class WritesHubFolder(Protocol):
    """A model that leaves itself as a hub folder when training ends."""

    export_folder: str  # Its name, in the run's folder.

    def export(self, folder: Path) -> None: ...
