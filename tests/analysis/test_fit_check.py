"""The numerics of the fit check, without a server."""

import numpy as np
import pytest
from scipy import stats

from abcboard_core.analysis.discrepancies import compute_centered_ranks, compute_l_moments
from abcboard_core.analysis.fit_check import check_fit, temper_weights
from abcboard_core.analysis.rank_test import compute_tail_scores, run_rank_test
from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import EuclideanDistance, SummaryDistance, WassersteinDistance
from abcboard_core.weighted import compute_ess


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run_check(data, simulate, distance=None, count=999):
    data = data if isinstance(data, Dataset) else Dataset.from_object(data)
    return check_fit(data, ({"data": simulate()} for _ in range(count)), "fresh", distance)


def test_l_moments_match_scipy_with_missing_values(rng):
    values = rng.gamma(2, size=(3, 30))
    values[1, :7] = np.nan
    expected = [
        stats.lmoment(row[~np.isnan(row)], range(1, 7), standardize=False) for row in values
    ]
    np.testing.assert_allclose(compute_l_moments(values, 6).T, expected, atol=1e-10)


def test_centered_ranks_give_spearman_correlation_with_ties(rng):
    values = rng.poisson(2, (2, 50)).astype(float)
    first, second = compute_centered_ranks(values)
    assert first @ second == pytest.approx(stats.spearmanr(*values).statistic)


def test_rank_test_rejects_at_most_its_level_of_all_rows(rng):
    """Each row is used as the data once, which bounds the false positive rate exactly."""
    features = [rng.standard_cauchy((200, 30)), rng.poisson(0.05, (200, 30)).astype(float)]
    p_values = []
    for shift in range(200):
        scores = [
            compute_tail_scores(np.roll(f, shift, axis=0), True).max(axis=1) for f in features
        ]
        p_values.append(run_rank_test(scores, 0.01).p_value)
    assert (np.sort(p_values) >= np.arange(1, 201) / 200).all()
    assert min(p_values) <= 0.01


@pytest.mark.parametrize("shape", [(1, 14), (3, 14), (10, 300)])
def test_shift_in_last_columns_is_detected_and_named(rng, shape):
    observed = rng.normal(size=shape)
    observed[:, -2:] += 30
    check = run_check(observed, lambda: rng.normal(size=shape))
    (mean,) = [d for d in check.discrepancies if d.statistic == "the mean"]
    assert mean.columns == [f"data_{shape[1] - 1}", f"data_{shape[1]}"]


@pytest.mark.parametrize("column_count", [10, 200])
def test_one_correlated_pair_is_detected_among_many_columns(rng, column_count):
    observed = rng.normal(size=(50, column_count))
    observed[:, -1] = observed[:, 2] + 0.045 * rng.normal(size=50)
    check = run_check(observed, lambda: rng.normal(size=observed.shape))
    assert check.discrepancies[0].columns == ["data_3", f"data_{column_count}"]


def test_single_outlier_is_detected_in_subsampled_data(rng):
    observed = rng.normal(size=60_000)
    observed[:1] = 30
    check = run_check(observed, lambda: rng.normal(size=60_000))
    assert check.discrepancies[0].statistic == "the extreme values"


@pytest.mark.parametrize("distance", [EuclideanDistance(), WassersteinDistance(), None])
def test_p_value_is_not_small_for_sorted_sample_of_correct_model(rng, distance):
    observed = stats.norm.ppf((np.arange(80) + 0.5) / 80)
    assert run_check(observed, lambda: rng.normal(size=80), distance).p_value > 0.1


def test_grouped_model_output_is_not_compared_by_row_with_shuffled_data(rng):
    means = np.repeat([-3.0, 3.0], 40)
    observed = rng.permutation(rng.normal(means))
    assert not run_check(observed, lambda: rng.normal(means), WassersteinDistance()).discrepancies


@pytest.mark.parametrize("row_count", [20, 500])
def test_output_size_may_differ_from_data(rng, row_count):
    def simulate():
        return rng.normal(size=row_count)

    assert not run_check(rng.normal(size=100), simulate).discrepancies
    assert run_check(rng.normal(3, size=100), simulate).discrepancies


def test_row_count_is_checked_when_it_varies(rng):
    def simulate():
        return rng.exponential(size=rng.poisson(3))

    check = run_check(rng.exponential(size=40), simulate, SummaryDistance())
    assert check.discrepancies[0].statistic == "the number of rows"


def test_text_and_infinite_design_and_missing_values_are_supported(rng):
    design = {"label": np.tile(["a", "b"], 15), "time": np.repeat([*range(14), np.inf], 2)}
    means = np.exp(-design["time"] / 4) * np.tile([5, 10], 15)

    def check_outlier(offset):
        observed = rng.normal(means, 0.1)
        observed[3], observed[20] = np.nan, observed[20] + offset
        data = Dataset(design | {"y": observed}, tuple(design))
        return run_check(data, lambda: rng.normal(means, 0.1))

    assert not check_outlier(0).discrepancies
    assert check_outlier(2).discrepancies[0].columns == ["y"]


def test_too_few_usable_simulations_give_no_p_value(rng):
    outputs = iter([[np.nan], [0.5]] * 98)
    check = run_check([100.0], lambda: np.array(next(outputs)), count=196)
    assert (check.simulations, check.p_value, check.discrepancies) == (98, None, [])


def test_tempering_raises_ess_only_where_it_is_low():
    assert compute_ess(temper_weights(np.array([1e12] + [1.0] * 199))) >= 50
    weights = np.linspace(1, 2, 200)
    np.testing.assert_allclose(temper_weights(weights), weights / weights.sum())
