"""95% intervals, in percent. The unit is the image, because questions on one tend to fail together."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import variance

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]

TAIL = 0.025
BOOTSTRAP_RESAMPLES = 2000
# The bootstrap is too narrow unless there are this many images, and some of them on either side of the result.
FEWEST_IMAGES = 50
FEWEST_ON_A_SIDE = 20


def accuracy_interval(soft_scores: ArrayLike, images: Sequence[str | None]) -> Interval | None:
    """Of the mean of scores from 0 to 1. None if a question's image is unknown, or if there are fewer than two."""
    if None in images or len(set(images)) < 2:
        return None
    sums, counts = _by_image(soft_scores, images)
    if _suits_the_bootstrap(sums > 0, sums < counts):
        return _bootstrap(sums, counts)
    return _korn_graubard(sums, counts)


def gain_interval_text(interval: Interval | None) -> str:
    """What follows a gain in a sentence. Empty if it has no interval."""
    return " (95% interval: {:+.1f} to {:+.1f})".format(*interval) if interval else ""


def gain_interval(gains: NDArray[np.float64], images: Sequence[str | None]) -> Interval | None:
    """Of the mean of paired differences from -1 to 1. None as for `accuracy_interval`."""
    if None in images or len(set(images)) < 2:
        return None
    wins, counts = _by_image(gains.clip(min=0), images)
    losses, _ = _by_image(-gains.clip(max=0), images)
    if _suits_the_bootstrap(wins > 0, losses > 0):
        return _bootstrap(wins - losses, counts)
    # Newcombe's rule joins the intervals of the two shares.
    won, lost = (float(100 * sums.sum() / counts.sum()) for sums in (wins, losses))
    least_won, most_won = _korn_graubard(wins, counts)
    least_lost, most_lost = _korn_graubard(losses, counts)
    low = won - lost - hypot(won - least_won, most_lost - lost)
    high = won - lost + hypot(most_won - won, lost - least_lost)
    return low, high


def widened_by_seeds(value: float, interval: Interval, *accuracies: Sequence[float]) -> Interval:
    """An `interval` over the images, made to cover the seeds too.

    `value` is the mean of one setting's `accuracies`, which has one for each seed, or the difference of two such means.
    The variances add, and few seeds leave their own uncertain: Student's t then has Satterthwaite's degrees of freedom.
    """
    from scipy.special import ndtri, stdtrit

    of_means = [(variance(runs) / len(runs), len(runs) - 1) for runs in accuracies if len(runs) > 1]
    from_seeds = sum(part for part, _ in of_means)
    if not from_seeds:
        return interval

    def reach(over_images: float) -> float:
        total = (over_images / ndtri(TAIL)) ** 2 + from_seeds
        freedom = total**2 / sum(part**2 / own_freedom for part, own_freedom in of_means)
        return float(-stdtrit(freedom, TAIL) * sqrt(total))

    low, high = interval
    return value - reach(value - low), value + reach(high - value)


def _by_image(scores: ArrayLike, images: Sequence[str | None]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Each image's sum of scores, and its number of questions."""
    _, image_indices = np.unique(np.array(images), return_inverse=True)
    return np.bincount(image_indices, weights=np.asarray(scores)).astype(np.float64), np.bincount(image_indices)


def _suits_the_bootstrap(has_gain: NDArray[np.bool_], has_loss: NDArray[np.bool_]) -> bool:
    return len(has_gain) >= FEWEST_IMAGES and min(int(has_gain.sum()), int(has_loss.sum())) >= FEWEST_ON_A_SIDE


def _bootstrap(sums: NDArray[np.float64], counts: NDArray[np.intp]) -> Interval:
    """The percentiles of the mean over resampled images."""
    rng = np.random.default_rng(0)
    means = []
    for _ in range(BOOTSTRAP_RESAMPLES):
        sample = rng.integers(len(counts), size=len(counts))
        means.append(100 * sums[sample].sum() / counts[sample].sum())
    low, high = np.percentile(means, [100 * TAIL, 100 * (1 - TAIL)])
    return float(low), float(high)


def _korn_graubard(sums: NDArray[np.float64], counts: NDArray[np.intp]) -> Interval:
    """Clopper and Pearson's interval, for as many independent questions as these are worth (Korn and Graubard, 1998).

    Where all are right or all wrong, nothing shows how alike an image's questions are, so each image counts as one.
    """
    from scipy.special import betaincinv, ndtri, stdtrit

    images = len(counts)
    questions = int(counts.sum())
    share = float(sums.sum() / questions)
    if share == 0:
        return 0.0, 100 * (1 - TAIL ** (1 / images))
    if share == 1:
        return 100 * TAIL ** (1 / images), 100.0
    variance = images / (images - 1) * ((sums - share * counts) ** 2).sum() / questions**2
    worth = share * (1 - share) / max(variance, share * (1 - share) / questions)
    worth *= (ndtri(TAIL) / stdtrit(images - 1, TAIL)) ** 2
    right = share * worth
    wrong = worth - right
    return float(100 * betaincinv(right, wrong + 1, TAIL)), float(100 * betaincinv(right + 1, wrong, 1 - TAIL))
