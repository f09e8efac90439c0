"""Statistics across seeds, after Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge
of the Statistical Precipice".

`Scores` are one array for each task, with one number for each independent seed. Intervals are 95%
percentile intervals of a bootstrap that resamples seeds within each task. Its generator is
seeded, so the same scores give the same interval.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlfleet.state import Array

Scores = Sequence[Array]
RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None
    """None if a task has only one seed, which says nothing of the spread."""


class Band(NamedTuple):
    """Estimates along an axis. `low` and `high` are NaN where there is no interval."""

    value: Array
    low: Array
    high: Array


def iqm(scores: Scores) -> Estimate:
    """The interquartile mean: the mean without the lowest and highest ⌊n/4⌋ of n scores.

    Every task weighs the same, however many seeds it has.
    """
    scores = _sorted(scores)
    weights = np.concatenate([np.full(len(task), 1 / len(task)) for task in scores])
    value = _trimmed_mean(np.concatenate(scores), weights)
    if not _has_spread(scores):
        return Estimate(float(value))
    random = np.random.default_rng(0)
    drawn = np.hstack([random.choice(task, (RESAMPLES, len(task))) for task in scores])
    return _estimate(value, _trimmed_mean(drawn, weights))


def probability_of_improvement(first: Scores, second: Scores) -> Estimate:
    """The chance that a seed of `first` beats one of `second` on a random task. A tie is half."""
    first, second, random = _sorted(first), _sorted(second), np.random.default_rng(0)
    values, resampled = [], []
    for ours, theirs in zip(first, second, strict=True):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        values.append(wins.mean())
        our_shares, their_shares = _shares(random, len(ours)), _shares(random, len(theirs))
        resampled.append((our_shares @ wins * their_shares).sum(axis=1))
    if not _has_spread([*first, *second]):
        return Estimate(float(np.mean(values)))
    return _estimate(np.mean(values), np.mean(resampled, axis=0))


def performance_profile(scores: Scores, thresholds: Array) -> Band:
    """For each threshold, the share of seeds that score above it, averaged over the tasks."""
    random = np.random.default_rng(0)
    above = [task[:, None] > thresholds for task in _sorted(scores)]  # each [seeds, thresholds]
    value = np.mean([task.mean(axis=0) for task in above], axis=0)
    if not _has_spread(scores):
        return Band(value, value * np.nan, value * np.nan)
    resampled = np.mean([_shares(random, len(task)) @ task for task in above], axis=0)
    return Band(value, *_interval(resampled))


def iqm_band(curves: Array) -> Band:
    """The interquartile mean at each point of `curves` [seeds, points], which may hold NaN."""
    ordered, present = np.sort(curves, axis=0), np.isfinite(curves).sum(axis=0)  # NaN sorts last
    band = Band(*np.full((3, curves.shape[1]), np.nan))
    for seeds in sorted(set(present.tolist()) - {0}):
        points, middle = present == seeds, slice(seeds // 4, seeds - seeds // 4)
        band.value[points] = ordered[middle, points].mean(axis=0)
        if seeds > 1:
            # Sorted ranks pick sorted values, so one set of draws serves every point.
            ranks = np.sort(np.random.default_rng(0).integers(seeds, size=(RESAMPLES, seeds)))
            shares = np.zeros((RESAMPLES, seeds))
            np.add.at(shares, (np.arange(RESAMPLES)[:, None], ranks[:, middle]), 1)
            resampled = shares @ ordered[:seeds, points] / shares.sum(axis=1, keepdims=True)
            band.low[points], band.high[points] = _interval(resampled)
    return band


def _sorted(scores: Scores) -> list[Array]:
    return [np.sort(np.asarray(task, float)) for task in scores]


def _has_spread(scores: Scores) -> bool:
    return all(len(task) > 1 for task in scores)


def _trimmed_mean(values: Array, weights: Array) -> Any:
    """Over the last axis of `values`, whose entries have these `weights`."""
    order = np.argsort(values, axis=-1)
    cut = (len(weights) // 4) / len(weights)
    sorted_weights = weights[order] / weights.sum()
    ends = np.cumsum(sorted_weights, axis=-1)
    kept = np.clip(ends, cut, 1 - cut) - np.clip(ends - sorted_weights, cut, 1 - cut)
    kept[kept < 1e-12] = 0  # rounding must not let an outlier back in
    ordered = np.take_along_axis(values, order, axis=-1)
    # Measured from the median, equal scores give exactly that score.
    median = ordered[..., len(weights) // 2]
    return median + ((ordered - median[..., None]) * kept).sum(axis=-1) / kept.sum(axis=-1)


def _shares(random: np.random.Generator, seeds: int) -> Array:
    """[resamples, seeds]: the share of each resample that each seed makes up."""
    return random.multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES) / seeds


def _interval(resampled: Array) -> Array:
    return np.percentile(resampled, [2.5, 97.5], axis=0)


def _estimate(value: Any, resampled: Array) -> Estimate:
    return Estimate(float(value), *_interval(resampled).tolist())
