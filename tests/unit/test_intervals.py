"""The 95% intervals, on simulated images whose true accuracy is known."""

import numpy as np
import pytest

from mmf_dpt.scoring.intervals import accuracy_interval, gain_interval, widened_by_seeds

TRIALS = 300
IMAGES = (2, 3, 5, 10, 30, 60, 200)


@pytest.fixture
def quick_bootstrap(monkeypatch):
    monkeypatch.setattr("mmf_dpt.scoring.intervals.BOOTSTRAP_RESAMPLES", 200)


def simulate(rng, images, accuracy, alike):
    """Each question's chance to be right, and its image. `alike` is the correlation within an image."""
    spread = 1 / alike - 1
    chances = rng.beta(accuracy * spread, (1 - accuracy) * spread, images)
    image_of = np.repeat(np.arange(images), rng.integers(1, 12, images))
    return chances[image_of], image_of.tolist()


@pytest.mark.parametrize(("accuracy", "alike"), [(0.5, 0.05), (0.8, 0.5), (0.98, 0.2)])
def test_an_accuracy_is_covered(quick_bootstrap, accuracy, alike):
    rng = np.random.default_rng(0)
    for images in IMAGES:
        covered = 0
        for _ in range(TRIALS):
            chances, image_of = simulate(rng, images, accuracy, alike)
            low, high = accuracy_interval(1.0 * (rng.random(len(chances)) < chances), image_of)
            covered += low <= 100 * accuracy <= high
        assert covered >= 0.9 * TRIALS, images


def test_a_gain_is_covered(quick_bootstrap):
    """The second model is right 60% of the time where the first is wrong, and 90% where that is right."""
    rng = np.random.default_rng(0)
    for images in IMAGES:
        covered = 0
        for _ in range(TRIALS):
            chances, image_of = simulate(rng, images, 0.7, 0.3)
            first = rng.random(len(chances)) < chances
            second = rng.random(len(chances)) < np.where(first, 0.9, 0.6)
            low, high = gain_interval(1.0 * second - first, image_of)
            covered += low <= 100 * (0.3 * 0.6 - 0.7 * 0.1) <= high
        assert covered >= 0.9 * TRIALS, images


def coverage_over_seeds(images, seed_spread, trials, seeds=3):
    """The shares of trials that cover the true gain of 3 points: over the images alone, and over the seeds too.

    A seed moves a run's chances by `seed_spread`, an image moves the gain on it, and runs share most of their luck.
    """
    rng = np.random.default_rng(0)
    covered = np.zeros(2)
    for _ in range(trials):
        image_of = np.repeat(np.arange(images), rng.integers(5, 30, images))
        base = rng.uniform(0.3, 0.6, images)
        chances = np.stack([base, base + rng.normal(0.03, 0.03, images)])[:, None, image_of]
        chances = chances + rng.normal(0, seed_spread, (2, seeds, 1))
        luck = np.where(rng.random(chances.shape) < 0.7, rng.random(len(image_of)), rng.random(chances.shape))
        first, second = 1.0 * (luck < chances)
        gains = second.mean(0) - first.mean(0)
        alone = gain_interval(gains, image_of.tolist())
        both = widened_by_seeds(100 * gains.mean(), alone, 100 * first.mean(1), 100 * second.mean(1))
        covered += [low <= 3 <= high for low, high in (alone, both)]
    return covered / trials


@pytest.mark.parametrize("images", [10, 80])
@pytest.mark.parametrize("seed_spread", [0, 0.01, 0.04])
def test_a_gain_is_covered_over_images_and_three_seeds(quick_bootstrap, images, seed_spread):
    alone, both = coverage_over_seeds(images, seed_spread, TRIALS)
    assert both >= 0.9
    if (images, seed_spread) == (80, 0.04):
        assert alone < 0.8


def test_two_seeds_that_disagree_prove_no_gain():
    low, high = widened_by_seeds(5.15, (1.3, 9.0), [50, 50], [52.3, 58])
    assert (low < 0, high > 10) == (True, True)


def test_it_is_as_narrow_as_the_images_allow():
    soft_scores = [1, 0] * 200
    assert accuracy_interval(soft_scores, list(range(400))) == pytest.approx((45.1, 54.9), abs=0.6)
    assert accuracy_interval(soft_scores[:40], list(range(40))) == pytest.approx((33.3, 66.7), abs=0.6)
    low, high = accuracy_interval(soft_scores, [number % 4 for number in range(400)])
    assert (low < 5, high > 95) == (True, True)


def test_none_right_is_no_proof_of_zero():
    assert accuracy_interval([0] * 10, list(range(10))) == pytest.approx((0, 30.85), abs=0.01)
    assert accuracy_interval([1, 0], ["a", "a"]) is None
