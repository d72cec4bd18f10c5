"""The fitted combiner: a softmax over a question's candidates, of a weighted sum of their scores' logarithms.

A candidate is known by its answer's key. Shape letters: N questions, K candidates, S scores.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.dpt.scores import HEAD, LISTED, START

# What one score gives each of a question's candidates, from 0 to 1. One that it does not name gets 0.
Proposed = Mapping[str, float]
# A question's scores by name.
NamedScores = Mapping[str, Proposed]
Array = NDArray[np.float64]

FLOOR = 0.1  # Is added to a score before its logarithm, so that no score can rule a candidate out.
PRIOR_DEVIATION = 1.0  # Of each weight, about its value before the fit.
LEAST_START = 0.01  # So that START decides where no other score does.
SIGNIFICANCE = 0.1  # At which a score must improve the held-out likelihood.
GAIN_BY_CHANCE = 0.5  # What a useless weight gains, on the rows that it is fitted to.


@dataclass(frozen=True)
class HeldOut:
    """A question that none of its `scores` has learnt from. `credit` gives a candidate's score from 0 to 1."""

    scores: NamedScores
    credit: Callable[[str], float]
    photo: str
    has_choices: bool = False


@dataclass(frozen=True)
class FittedCombiner:
    """The `weights` of the scores that count, and the logit of "no candidate is right".

    Until it is fitted, it gives the score START as it is.
    """

    weights: Mapping[str, float] = field(default_factory=lambda: {START: 1.0})
    none_logit: float | None = None

    def __call__(self, questions: Sequence[NamedScores]) -> list[Proposed]:
        """Each candidate's probability."""
        if self.none_logit is None:
            return [scores[START] for scores in questions]
        table = _Table.of(questions, list(self.weights))
        probabilities = table.probabilities(self._parameters(list(self.weights)))
        return [
            dict(zip(keys, row.tolist(), strict=False)) for keys, row in zip(table.keys, probabilities, strict=True)
        ]

    @classmethod
    def fit(cls, held_out: Sequence[HeldOut], names: Sequence[str]) -> "FittedCombiner":
        """Start from START, and add each score of `names` in turn if that helps on the questions that have it."""
        if len({row.photo for row in held_out}) < 2:
            return cls()
        combiner, _ = cls()._refitted(held_out, [START])
        for name in names:
            rows = [row for row in held_out if name in row.scores]
            if len({row.photo for row in rows}) < 2:
                continue
            offered = [*combiner.weights, name]
            _, losses_without = combiner._refitted(rows, offered, at_zero=name)
            with_it, losses = combiner._refitted(rows, offered)
            does_no_harm = with_it.credits(rows).sum() >= cls().credits(rows).sum()
            if does_no_harm and _is_significant(losses_without - losses, [row.photo for row in rows]):
                combiner = with_it
        return combiner

    def _parameters(self, names: Sequence[str]) -> Array:
        return np.array([*(self.weights.get(name, 0.0) for name in names), self.none_logit or 0.0])

    def _refitted(
        self, rows: Sequence[HeldOut], names: Sequence[str], at_zero: str | None = None
    ) -> tuple["FittedCombiner", Array]:
        """The likeliest weights of `names`, under a Gaussian prior about its own; and each row's loss under those.

        No weight is negative, and that of the score `at_zero` is 0.
        """
        from scipy.optimize import minimize

        table = _Table.of([row.scores for row in rows], names)
        targets = table.targets(rows)
        prior = self._parameters(names)
        precision = np.array([*[PRIOR_DEVIATION**-2] * len(names), 0.01])

        def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
            probabilities = table.probabilities(parameters)
            offset = parameters - prior
            loss = _cross_entropies(probabilities, targets).sum() + precision @ offset**2 / 2
            return loss, np.einsum("nk,nks->s", probabilities - targets, table.features) + precision * offset

        bounds = [(LEAST_START if name == START else 0, 0 if name == at_zero else None) for name in names]
        parameters = minimize(loss_and_gradient, prior, jac=True, bounds=[*bounds, (None, None)]).x
        *weights, none_logit = parameters.tolist()
        losses = _cross_entropies(table.probabilities(parameters), targets)
        return FittedCombiner(dict(zip(names, weights, strict=True)), none_logit), losses

    def credits(self, rows: Sequence[HeldOut]) -> Array:
        """What its answer to each question scores."""
        proposed = self([row.scores for row in rows])
        return np.array([row.credit(best_of(each)) for row, each in zip(rows, proposed, strict=True)])


def _is_significant(gains: Array, photos: Sequence[str]) -> bool:
    """Whether the `gains` in log-likelihood of one more weight are beyond chance, by a t-test over the photos."""
    from scipy.special import stdtrit

    by_photo = np.bincount(np.unique(photos, return_inverse=True)[1], gains)
    error = by_photo.std(ddof=1) * sqrt(len(by_photo))
    gain = by_photo.sum() - GAIN_BY_CHANCE
    return bool(gain > stdtrit(len(by_photo) - 1, 1 - SIGNIFICANCE) * error)


def best_of(proposed: Proposed) -> str:
    """The likeliest candidate. A tie goes to the first."""
    return max(proposed, key=proposed.__getitem__)


@dataclass(frozen=True)
class _Table:
    """N questions' candidates, padded. The last column stands for "none of them", and so does the last feature."""

    keys: list[list[str]]
    features: Array  # [N, K + 1, S + 1]
    is_real: NDArray[np.bool_]  # [N, K + 1]

    @classmethod
    def of(cls, questions: Sequence[NamedScores], names: Sequence[str]) -> "_Table":
        # LISTED proposes none of its own. The head's stand in, and their order breaks ties.
        sources = [HEAD if name == LISTED else name for name in names]
        keys = [list({key: None for name in sources for key in scores.get(name, ())}) for scores in questions]
        features = np.zeros((len(questions), max(map(len, keys)) + 1, len(names) + 1))
        is_real = np.zeros(features.shape[:2], bool)
        for row, (scores, candidates) in enumerate(zip(questions, keys, strict=True)):
            values = [[scores[name].get(key, 0.0) for name in names] for key in candidates]
            features[row, : len(candidates), :-1] = np.log1p(np.array(values) / FLOOR)
            is_real[row, : len(candidates)] = True
        features[:, -1, -1] = is_real[:, -1] = True
        return cls(keys, features, is_real)

    def probabilities(self, parameters: Array) -> Array:
        logits = np.where(self.is_real, self.features @ parameters, -np.inf)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def targets(self, rows: Sequence[HeldOut]) -> Array:
        """[N, K + 1]: the candidates' credits as a distribution. What they leave goes to "none"."""
        targets = np.zeros(self.is_real.shape)
        for target, row, keys in zip(targets, rows, self.keys, strict=True):
            target[: len(keys)] = [row.credit(key) for key in keys]
        targets /= targets.sum(1, keepdims=True).clip(min=1)
        targets[:, -1] = 1 - targets.sum(1)
        return targets


def _cross_entropies(probabilities: Array, targets: Array) -> Array:
    return -(targets * np.log(probabilities.clip(min=np.finfo(float).tiny))).sum(1)
