"""ABC with learned summaries, against exact posteriors."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

from tests.support.engine import NOISY, Fit, assert_same_run, normal, uniform
from validation.cases import INFLUENZA, UNKNOWN_NOISE_HELD_OUT
from validation.grid_posteriors import sample_grid_posterior


def make_distance(training_count):
    return {"kind": "learned", "training_simulations": training_count}


def assert_near_exact(fit, case, data):
    exact = sample_grid_posterior(case, data, np.random.default_rng(0))
    means, sds = fit.compute_moments()
    assert fit.last_generation.summary_failure is None
    assert np.abs((means - exact.mean(axis=0)) / exact.std(axis=0)).max() < 0.5
    assert 0.9 < (sds / exact.std(axis=0)).min() <= (sds / exact.std(axis=0)).max() < 1.4


@pytest.mark.extended
def test_influenza_noise_level_is_unbiased(tmp_path):
    data = INFLUENZA.data(0)
    fit = INFLUENZA.fit(tmp_path, data, distance=make_distance(12_000))
    assert_near_exact(fit.run(cores=2, max_simulations=100_000), INFLUENZA, data)


@pytest.mark.extended
def test_classic_scheme_on_model_that_was_not_tuned_on(tmp_path):
    case = UNKNOWN_NOISE_HELD_OUT["Two groups, 30 points"]
    data = case.data(0)
    fit = case.fit(tmp_path, data, distance=make_distance(6000), scheme="classic")
    assert_near_exact(fit.run(cores=2, max_simulations=200_000), case, data)


def test_symmetric_modes_do_not_cancel(tmp_path):
    source = """
        def simulate_batch(params, rng):
            return rng.normal(params["x"][:, None] ** 2 * np.arange(1, 5), 0.5)
    """
    fit = Fit(tmp_path, source, {"x": uniform(-3, 3)}, [4, 8, 12, 16], distance=make_distance(2000))
    particles = fit.run(max_simulations=30_000).read_particles()
    values, weights = particles.values[:, 0], particles.weights
    assert weights[values > 0].sum() == pytest.approx(0.5, abs=0.15)
    # The exact sd of |x| is 0.5 / (4 sqrt(30)), about 0.023.
    assert np.sqrt(weights @ (np.abs(values) - 2) ** 2) == pytest.approx(0.023, rel=0.4)


@pytest.mark.extended
@pytest.mark.parametrize("scheme", ["pooled", "classic"])
def test_extended_run_equals_one_on_other_cores(tmp_path, scheme):
    def create_fit():
        source = "def simulate(params, rng): return rng.normal(params['x'], 1, 12)"
        spec = {"distance": make_distance(700), "scheme": scheme}
        return Fit(tmp_path, source, {"x": uniform(-5, 5)}, np.linspace(-1, 2, 12), **spec)

    fit = create_fit()
    for budget in (400, 950, 2000, 4000):  # within training, calibration and two generations
        fit.run(max_simulations=budget)
    assert_same_run(fit, create_fit().run(cores=2, max_simulations=4000))


@pytest.mark.extended
def test_reuse_never_accepts_a_training_simulation(tmp_path):
    source = "def simulate(params, rng): return rng.normal(params['x'], 1, 25)"
    data, priors = np.random.default_rng(0).normal(1, 1, 25), {"x": normal(0, 1)}
    first = Fit(tmp_path, source, priors, data, scheme="classic", population_size=3000)
    first.run(max_generations=1)
    fit = Fit(tmp_path, source, priors, data, reuse=[first], distance=make_distance(12_000))
    (mean,), (sd,) = fit.run(max_simulations=0).compute_moments()
    assert mean == pytest.approx(data.sum() / 26, abs=0.06)
    assert sd == pytest.approx(26**-0.5, rel=0.2)
    calibration_round = first.read_simulations()["parameters"][:3000, 0]
    accepted = np.flatnonzero(np.isin(calibration_round, fit.read_particles().values))
    assert set(accepted % 3) == {1, 2}


def test_distance_is_euclidean_without_more_outputs_than_parameters(tmp_path):
    learned = Fit(tmp_path, NOISY, {"x": normal(0, 1)}, 1, distance=make_distance(500))
    euclidean = Fit(tmp_path, NOISY, {"x": normal(0, 1)}, 1)
    assert_same_run(learned.run(max_simulations=2000), euclidean.run(max_simulations=2000))


@pytest.mark.extended
@pytest.mark.parametrize("noise_sd", [0.005, 0.1])
def test_model_without_noise_gets_the_least_squares_fit(tmp_path, noise_sd):
    source = """
        def simulate_batch(params, rng):
            return params["a"][:, None] * np.exp(-params["b"][:, None] * np.linspace(0, 4, 12))
    """
    times = np.linspace(0, 4, 12)
    data = np.random.default_rng(0).normal(3 * np.exp(-0.7 * times), noise_sd)
    priors = {"a": uniform(0, 10), "b": uniform(0, 3)}
    fit = Fit(tmp_path, source, priors, data, distance=make_distance(2500))
    fit.run(max_simulations=3000).run(max_simulations=10_000)
    expected, covariance = curve_fit(lambda t, a, b: a * np.exp(-b * t), times, data)
    assert (np.abs(fit.compute_moments()[0] - expected) < np.sqrt(covariance.diagonal())).all()
    assert fit.last_generation.summary_failure == "replaced"
