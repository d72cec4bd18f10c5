"""What a run fits after its last update: a head and a combiner. A model that was started from another may have several.

Each fit takes the probabilities that the model gave before it, as its score START, and gives better ones where the
question is familiar to it. The first starts from the untrained model's.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.dpt.fitted_combiner import FittedCombiner, NamedScores, Proposed
from mmf_dpt.dpt.fitted_head import FittedHead, HeadInputs
from mmf_dpt.dpt.scores import HEAD, LISTED, START
from mmf_dpt.model.batch import OwnChoices

HEAD_CANDIDATES = 8


@dataclass(frozen=True)
class Fit:
    """A `combiner`, and any `head` on the `answers` that were listed then. It `is_inherited` if `init_from` gave it."""

    answers: Sequence[str]
    head: FittedHead | None
    combiner: FittedCombiner
    is_inherited: bool = False

    @cached_property
    def _keys(self) -> list[str]:
        return [answer_key(answer) for answer in self.answers]

    def _labels_of(self, keys: Collection[str]) -> list[int]:
        return [label for label, key in enumerate(self._keys) if key in keys]

    @property
    def needs_tuned_scores(self) -> bool:
        """Whether it weighs a score that takes a pass of the tuned model."""
        return bool(self.combiner.weights.keys() - {START, HEAD, LISTED})

    def scores(
        self,
        questions: Sequence[NamedScores],
        inputs: HeadInputs | None,
        allowed: Collection[str],
        choices: OwnChoices = (),
    ) -> list[NamedScores]:
        """Their scores with its own: the head's, and LISTED for each `allowed` answer.

        A question's own choices take the place of those, so none of them is favoured for being in the list.
        """
        predicted = self.head(inputs) if self.head and inputs else None
        usual_labels = self._labels_of(allowed)
        completed: list[NamedScores] = []
        for row, (scores, own) in enumerate(zip(questions, choices or [()] * len(questions), strict=True)):
            listed = set(map(answer_key, own)) or allowed
            labels = self._labels_of(listed) if own else usual_labels
            head = {} if predicted is None else self._best(predicted[row], labels)
            candidates = {key for proposed in (*scores.values(), head) for key in proposed if key in listed}
            completed.append({**scores, HEAD: head, LISTED: dict.fromkeys(sorted(candidates), 1.0)})
        return completed

    def _best(self, predicted: Tensor, labels: Sequence[int]) -> Proposed:
        """Of the answers `labels`, by the head's scores [C]."""
        best = predicted[labels].topk(min(HEAD_CANDIDATES, len(labels)))
        keys = [self._keys[labels[place]] for place in best.indices.tolist()]
        return dict(zip(keys, best.values.tolist(), strict=True))

    def __call__(
        self,
        questions: Sequence[NamedScores],
        inputs: HeadInputs | None,
        allowed: Collection[str],
        choices: OwnChoices = (),
    ) -> list[NamedScores]:
        """The `questions`' scores with its own, and with its result as their START."""
        completed = self.scores(questions, inputs, allowed, choices)
        shares = self.head.familiarity(inputs).tolist() if self.head and inputs else [1.0] * len(questions)
        return [
            {**scores, START: _mixture(share, fitted, scores[START])}
            for scores, fitted, share in zip(completed, self.combiner(completed), shares, strict=True)
        ]

    def header(self) -> dict[str, Any]:
        """All of it but the head's tensors."""
        return {"answers": list(self.answers), "combiner": asdict(self.combiner), "is_inherited": self.is_inherited}

    def tensors(self) -> dict[str, Tensor]:
        return self.head.state_dict() if self.head else {}

    @classmethod
    def from_saved(cls, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Fit":
        head = FittedHead.from_tensors(tensors) if tensors else None
        return cls(header["answers"], head, FittedCombiner(**header["combiner"]), header["is_inherited"])


def _mixture(share: float, fitted: Proposed, start: Proposed) -> Proposed:
    if share in (0, 1):
        return fitted if share else start
    return {key: share * fitted.get(key, 0) + (1 - share) * start.get(key, 0) for key in {**fitted, **start}}
