"""Regression adjustment and its checks, against exact posteriors."""

import time

import numpy as np
import pytest
from scipy import stats

from abcboard_core.spec.priors import NormalPrior
from abcboard_core.weighted import compute_weighted_sd
from abcboard_worker.adjustment.adjust import adjust_generation
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from abcboard_worker.adjustment.holdout import QUANTILE_LEVELS, compute_crps
from abcboard_worker.adjustment.population import adjust_population
from abcboard_worker.adjustment.regression import scale_features
from tests.support.engine import NOISY, Fit, normal, uniform
from validation.adjustment import compute_coverage, fit_and_adjust
from validation.cases import INFLUENZA, POSTERIORS, TUNED, WITH_LIKELIHOOD, WRONG_MODELS, Case
from validation.grid_posteriors import sample_grid_posterior
from validation.reference_implementations import exact_posterior, marginal_error

LEVELS = (np.arange(5000)[:, None] + 0.5) / 5000
WIDE_PRIOR = NormalPrior(mean=0, sd=100)


def test_adjustment_is_exact_for_linear_gaussian_model(tmp_path, scheme):
    """With a N(0, 3) prior and the datum 1, the posterior is N(0.9, 0.9)."""
    fit = Fit(tmp_path, NOISY, {"x": normal(0, 3)}, [1], scheme=scheme, population_size=4000)
    particles = fit.run(max_generations=1).read_particles()
    exact = stats.norm(0.9, 0.9**0.5).ppf(LEVELS)
    assert marginal_error(particles.values, particles.weights, exact) > 0.25
    assert marginal_error(fit.adjust_particles(), particles.weights, exact) < 0.06
    np.testing.assert_array_equal(fit.read_particles().values, particles.values)


@pytest.mark.extended
@pytest.mark.parametrize("name", ["Gamma", "Correlated normal (2 columns)", "AR(1) (series)"])
def test_adjustment_halves_error_against_exact_posterior(name):
    case = WITH_LIKELIHOOD[name]
    data = case.data(0)
    exact = exact_posterior(case, data, case.truth, np.random.default_rng(0))
    raw, adjusted, weights, _ = fit_and_adjust(case, data, 10_000)
    assert marginal_error(adjusted, weights, exact) < marginal_error(raw, weights, exact) / 2


def test_adjusted_particles_stay_within_prior_bounds(tmp_path):
    fit = Fit(tmp_path, NOISY, {"x": uniform(0, 10)}, [0.1]).run(max_generations=1)
    adjusted = fit.adjust_particles()
    assert adjusted.min() >= 0
    assert adjusted.std() < fit.read_particles().values.std()


def test_adjustment_corrects_for_unequal_variance(tmp_path):
    """The second output is the noise sd of the first, so the posterior sd is its observed value."""
    source = """
        def simulate_batch(params, rng):
            log_sd = rng.uniform(-3, 1, len(params["x"]))
            return np.column_stack([rng.normal(params["x"], np.exp(log_sd)), log_sd])
    """
    fit = Fit(tmp_path, source, {"x": uniform(-20, 20)}, [0, -1.5], population_size=4000)
    weights = fit.run(max_generations=1).read_particles().weights
    assert compute_weighted_sd(fit.adjust_particles(), weights) == pytest.approx(
        np.exp(-1.5), rel=0.15
    )


def test_grid_posterior_matches_closed_form_for_linear_model():
    """With flat priors, the coefficients are Student t with n - 3 degrees of freedom."""
    case = Case("line", {name: uniform(0, 10) for name in "abc"}, truth=(4, 3, 1))
    data = case.data(0)
    design = np.column_stack([np.ones(20), np.linspace(-1, 2, 20)])
    means, (squared_error,), *_ = np.linalg.lstsq(design, data)
    sds = np.sqrt(squared_error / (20 - 5) * np.diag(np.linalg.inv(design.T @ design)))
    draws = sample_grid_posterior(case, data, np.random.default_rng(0))[:, :2]
    assert (draws.mean(axis=0) - means) / sds == pytest.approx(0, abs=0.03)
    assert draws.std(axis=0) == pytest.approx(sds, rel=0.03)


@pytest.mark.extended
def test_adjustment_is_withheld_for_influenza_with_unknown_noise(tmp_path):
    """The regression would move sigma at least 2 sds above its exact mean of 20.9."""
    fit = INFLUENZA.fit(tmp_path, INFLUENZA.data(0)).run(max_simulations=100_000)
    with pytest.raises(AdjustmentNotApplicableError, match=r"untypical.* higher sigma"):
        fit.adjust_particles()


def test_adjustment_is_withheld_when_features_are_uninformative():
    rng = np.random.default_rng(0)
    values, differences = rng.normal(size=(1000, 1)), rng.normal(size=(1000, 30))
    with pytest.raises(AdjustmentNotApplicableError, match="no better than the raw posterior"):
        adjust_population({"x": WIDE_PRIOR}, values, differences, np.full(1000, 1e-3))


def test_adjustment_is_withheld_when_miscalibrated_near_data():
    """The true mean at the data is 0, but the best linear prediction is 1, or 5 noise sds."""
    rng = np.random.default_rng(0)
    differences = rng.normal(size=(2000, 1))
    values = rng.normal(2 * differences + differences**2, 0.2)
    with pytest.raises(AdjustmentNotApplicableError, match="not calibrated"):
        adjust_population({"x": WIDE_PRIOR}, values, differences, np.full(2000, 5e-4))


def test_parameter_without_score_gain_keeps_raw_values():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1000, 2))
    differences = rng.normal(values[:, :1], 0.1)
    priors = {"informed": WIDE_PRIOR, "uninformed": WIDE_PRIOR}
    adjusted = adjust_population(priors, values, differences, np.full(1000, 1e-3))
    assert adjusted[:, 0].std() == pytest.approx(0.1, rel=0.1)
    np.testing.assert_array_equal(adjusted[:, 1], values[:, 1])


def test_crps_matches_closed_form_for_normal_forecast():
    truths = np.array([-1.5, 0, 0.7])
    expected = truths * (2 * stats.norm.cdf(truths) - 1) + 2 * stats.norm.pdf(truths) - np.pi**-0.5
    actual = compute_crps(stats.norm.ppf(QUANTILE_LEVELS), truths)
    assert actual == pytest.approx(expected, rel=0.01)


def test_feature_reduction_retains_low_rank_signal():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(400, 3))
    differences = rng.normal(factors @ rng.normal(size=(3, 500)), 0.1)
    features = scale_features(differences, np.full(400, 1 / 400))
    assert features.shape[1] <= 100
    residuals = factors - features @ np.linalg.lstsq(features, factors)[0]
    assert residuals.std() < 0.05


def fit_birth_death(directory, observed_growth, prefix=""):
    """A first generation of a model that returns NaN where birth <= death."""
    source = f"""
        def simulate_batch(params, rng):
            {prefix}
            growth, turnover = params["birth"] - params["death"], params["birth"] + params["death"]
            rates = rng.normal(np.column_stack([growth, turnover]), 0.1)
            return np.where(growth[:, None] > 0, rates, np.nan)
    """
    priors = {"death": uniform(0, 2), "birth": uniform(0, 2)}
    fit = Fit(directory, source, priors, [observed_growth, 2], population_size=2000)
    return fit.run(max_generations=1)


def test_adjusted_weight_avoids_nan_region(tmp_path):
    """The exact posterior of birth - death is N(0.17, 0.1), truncated at 0."""
    fit = fit_birth_death(tmp_path, 0.17)
    particles = fit.read_particles()
    assert particles.names == ["death", "birth"]
    growth = np.diff(fit.adjust_particles())
    assert growth.min() > 0
    exact = stats.truncnorm(-1.7, np.inf, 0.17, 0.1).ppf(LEVELS)
    raw_error = marginal_error(np.diff(particles.values), particles.weights, exact)
    assert marginal_error(growth, particles.weights, exact) < raw_error / 2


def test_adjustment_is_withheld_when_much_weight_is_in_nan_region(tmp_path):
    with pytest.raises(AdjustmentNotApplicableError, match="where the model fails"):
        fit_birth_death(tmp_path, 0.02).adjust_particles()


def test_random_failures_do_not_withhold_adjustment(tmp_path):
    source = """
        def simulate_batch(params, rng):
            outputs = rng.normal(params["x"])
            return np.where(rng.random(len(outputs)) < 0.7, np.nan, outputs)
    """
    fit = Fit(tmp_path, source, {"x": normal(0, 3)}, [1], population_size=4000)
    weights = fit.run(max_generations=1).read_particles().weights
    assert (
        marginal_error(fit.adjust_particles(), weights, stats.norm(0.9, 0.9**0.5).ppf(LEVELS)) < 0.1
    )


def fit_with_later_statement(directory, statement):
    """A fit whose model executes `statement` in every call after the run has finished."""
    marker = directory / "run_finished"
    condition = f"import os, time\n            if os.path.exists({str(marker)!r}): {statement}"
    fit = fit_birth_death(directory, 1, condition)
    marker.touch()
    return fit


def test_slow_model_with_failures_is_withheld_at_timeout(tmp_path):
    fit = fit_with_later_statement(tmp_path, "time.sleep(600)")
    start = time.monotonic()
    with pytest.raises(AdjustmentNotApplicableError, match="too slow"):
        adjust_generation(fit.problem, fit.history, 0, 0, tmp_path, timeout_s=1)
    assert time.monotonic() - start < 30


def test_slow_model_without_failures_is_adjusted(tmp_path):
    fit = fit_with_later_statement(tmp_path, "time.sleep(600)")
    adjusted = adjust_generation(fit.problem, fit.history, 0, 0, tmp_path, run_has_failures=False)
    assert adjusted.std(axis=0) == pytest.approx(0.1 / np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("raise ValueError('no rate')", "no rate"), ("os._exit(3)", "terminated its process")],
)
def test_model_error_at_adjusted_values_withholds_adjustment(tmp_path, statement, reason):
    with pytest.raises(AdjustmentNotApplicableError, match=reason):
        fit_with_later_statement(tmp_path, statement).adjust_particles()


MISSPECIFIED_CASE, DATA_CASE = WRONG_MODELS["Normal fitted to g-and-k data"]


@pytest.mark.parametrize(
    ("case", "data_case", "population_size", "reason"),
    [
        (MISSPECIFIED_CASE, DATA_CASE, 500, "outside the accepted simulations"),
        (TUNED["Two moons"], None, 500, "separate modes"),
        (POSTERIORS["Integer parameter"], None, 500, r"integer parameter \(n\)"),
        (TUNED["Gamma"], None, 40, "too few effective particles"),
    ],
)
def test_inapplicable_adjustment_gives_reason(tmp_path, case, data_case, population_size, reason):
    fit = case.fit(tmp_path, (data_case or case).data(0), population_size=population_size)
    with pytest.raises(AdjustmentNotApplicableError, match=reason):
        fit.run(max_simulations=20 * population_size).adjust_particles()


@pytest.mark.slow
def test_adjusted_intervals_have_nominal_coverage():
    is_covered = compute_coverage(TUNED["Gamma"], range(200), budget=8000, population_size=400)
    assert len(is_covered) > 150
    assert is_covered.mean() >= 0.86
