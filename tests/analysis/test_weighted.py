"""Integer weights equal repeated points, which NumPy and SciPy summarize independently."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from abcboard_core import weighted
from abcboard_core.analysis.summary import summarize_population
from tests.analysis.samples import make_population


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 10**6), st.integers(3, 60), st.sampled_from([1e-200, 1e-9, 1, 1e9, 1e200]))
def test_weighted_summaries_equal_those_of_repeated_points(seed, size, scale):
    rng = np.random.default_rng(seed)
    values, counts = rng.normal(size=(size, 2)), np.r_[1, 2, rng.integers(0, 9, size - 2)]
    repeated = np.repeat(values, counts, axis=0)
    summary = summarize_population(make_population({"a": values[:, 0] * scale}, counts))["a"]
    expected = [
        repeated[:, 0].mean(),
        repeated[:, 0].std(),
        *np.quantile(repeated[:, 0], [0.025, 0.5, 0.975], method="inverted_cdf"),
    ]
    actual = np.array([summary.mean, summary.sd, summary.low, summary.median, summary.high])
    assert actual / scale == pytest.approx(expected)
    correlation = weighted.compute_weighted_correlation(values * scale, counts * 1.0)
    assert correlation == pytest.approx(np.corrcoef(repeated.T))


def test_median_equals_particle_with_90_percent_of_weight():
    summary = summarize_population(
        make_population({"a": np.r_[7, np.linspace(0, 1, 100)]}, [900] + [1] * 100)
    )["a"]
    assert (summary.median, summary.high) == (7, 7)
    assert summary.mean == pytest.approx(0.9 * 7 + 0.1 * 0.5)


def test_intervals_follow_importance_weights():
    draws = np.linspace(-10, 10, 20_001)
    summary = summarize_population(make_population({"a": draws}, stats.norm.pdf(draws, 1, 2)))["a"]
    assert (summary.low, summary.high) == pytest.approx(stats.norm.interval(0.95, 1, 2), abs=0.002)


def test_resampled_counts_are_within_one_of_expected():
    weights = np.random.default_rng(0).gamma(0.3, size=50)
    counts = np.bincount(weighted.resample_indices(weights, 1000), minlength=50)
    assert np.abs(counts - 1000 * weights / weights.sum()).max() < 1
