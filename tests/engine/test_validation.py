"""A fast subset of `make validate`, for the pooled scheme."""

from functools import partial

import numpy as np
import pytest

from validation.cases import HELD_OUT, POSTERIORS
from validation.efficiency import compute_efficiency_gains
from validation.posteriors import compare_with_reference
from validation.reuse import run_source

QUICK_CASES = ["Normal noise, 2-D", "Thin curved ridge", "Integer parameter"]


@pytest.mark.extended
@pytest.mark.parametrize("name", QUICK_CASES)
def test_pooled_moments_match_reference_posterior(name):
    result = compare_with_reference(POSTERIORS[name], range(16), sample_count=10_000, budget=20_000)
    assert np.abs(result.offsets).max() <= 0.1
    assert np.abs(result.sd_ratios - 1).max() <= 0.04


@pytest.mark.extended
@pytest.mark.parametrize("change", ["data", "prior"])
def test_reused_moments_match_reference_posterior(change):
    name = "Normal noise, 2-D"
    source = partial(run_source, POSTERIORS[name], change, 20_000)
    result = compare_with_reference(POSTERIORS[name], range(16), 10_000, budget=0, source=source)
    assert result.is_within_bounds(name)


@pytest.mark.extended
def test_pooled_retains_mode_with_three_percent_weight():
    result = compare_with_reference(
        POSTERIORS["Mode of 3%"], range(10), sample_count=10_000, budget=20_000
    )
    assert result.mode_retention_rate >= 0.9


@pytest.mark.slow
def test_pooled_needs_fewer_simulations_than_stock_pyabc():
    result = [
        compute_efficiency_gains(HELD_OUT["Weibull"], seed, population=200, budget=6000)
        for seed in range(3)
    ]
    assert np.prod(result, axis=1).mean() >= 1.2
