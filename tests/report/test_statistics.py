import numpy as np
import pytest
from scipy import stats

from rlfleet.report.statistics import (
    iqm,
    iqm_band,
    performance_profile,
    probability_of_improvement,
)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([7], 7),
        ([100, 0, 0], 100 / 3),  # too few to drop any
        ([1, 2, 4, 1e300], 3),
        ([8, -50, 3, 4, 900, 1, 5, 6], (3 + 4 + 5 + 6) / 4),
    ],
)
def test_the_iqm_drops_a_quarter_at_each_end(scores, expected):
    assert iqm([scores]).value == pytest.approx(expected)


@pytest.mark.parametrize("seeds", range(1, 12))
def test_the_iqm_over_tasks_is_scipys_trimmed_mean_of_all_scores(seeds):
    scores = np.random.default_rng(seeds).normal(size=(3, seeds))
    assert iqm(list(scores)).value == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


def test_a_task_with_more_seeds_does_not_weigh_more():
    assert iqm([[0] * 2, [1] * 10]).value == pytest.approx(0.5)


def test_the_interval_of_three_seeds_by_hand():
    # A resample of (0, 0, 90) has k nineties with the chances 8, 12, 6 and 1 in 27. The last,
    # 3.7%, is more than a tail's 2.5%.
    assert iqm([[0, 0, 90]]) == pytest.approx((30, 0, 90))


def test_seeds_are_resampled_within_their_task():
    # Pooled, a resample could be all zeros. Stratified, it always has two of each.
    assert iqm([[0, 0], [1, 1]]) == pytest.approx((0.5, 0.5, 0.5))


def test_the_interval_is_scipys_percentile_bootstrap():
    scores = np.random.default_rng(0).normal(size=40)
    theirs = stats.bootstrap(
        [scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=1
    )
    assert iqm([scores])[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.04)
    assert iqm([scores]) == iqm([scores[::-1]])


def test_one_seed_gives_no_interval():
    assert iqm([[5]]) == (5, None, None)
    assert iqm([[5], [1, 2, 3]]).low is None
    assert probability_of_improvement([[5]], [[1, 2]]) == (1, None, None)
    assert np.isnan(performance_profile([[5]], np.zeros(1)).low).all()
    assert np.isnan(iqm_band(np.ones((1, 3))).high).all()


def test_probability_of_improvement_by_hand():
    # On the first task 1 loses twice, and 3 wins once and ties once: 1.5 of 4. The second is won.
    chance = probability_of_improvement([[1, 3], [9, 8]], [[2, 3], [0, 1, 2]])
    assert chance == pytest.approx(((1.5 / 4 + 1) / 2, 0.5, 1))


def test_a_performance_profile_by_hand():
    profile = performance_profile([[0, 1], [0.5, 0.5, 1, 1]], np.array([-1, 0, 0.5, 1]))
    assert profile.value.tolist() == [1, (1 / 2 + 1) / 2, (1 / 2 + 1 / 2) / 2, 0]
    assert (profile.low[1], profile.high[1]) == (0.5, 1)


def test_a_band_is_the_iqm_of_the_seeds_that_reach_each_point():
    curves = np.random.default_rng(0).normal(size=(20, 4))
    curves[12:, 1], curves[1:, 2], curves[:, 3] = np.nan, np.nan, np.nan
    band = np.array(iqm_band(curves))
    assert band[:, 0] == pytest.approx(iqm([curves[:, 0]]), abs=0.06)
    assert band[:, 1] == pytest.approx(iqm([curves[:12, 1]]), abs=0.06)
    np.testing.assert_array_equal(band[:, 2:].T, [[curves[0, 2], np.nan, np.nan], [np.nan] * 3])
