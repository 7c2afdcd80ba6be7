"""Runs of the neural scheme, against exact posteriors."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from abcboard_core.errors import RunError
from tests.support.engine import Fit, assert_same_run, normal, uniform
from validation.neural_calibration import list_findings

NEURAL = {"scheme": "neural", "distance": {"kind": "learned"}, "population_size": 1000}
LINE = """
    def simulate_batch(params, rng):
        times = np.linspace(-1, 1, 300)
        return rng.normal(params["a"][:, None] + params["b"][:, None] * times, 2)
"""
SAMPLE = """
    def simulate_batch(params, rng):
        return rng.normal(params["mean"][:, None], params["sd"][:, None], (len(params["sd"]), 80))
"""
SAMPLE_PRIORS = {"mean": uniform(-10, 10), "sd": uniform(0.1, 10)}


def assert_moments(fit, exact_means, exact_sds):
    """The bounds are those of a usable posterior: half an sd, and an sd within a third."""
    means, sds = fit.compute_moments()
    assert np.abs((means - exact_means) / exact_sds).max() < 0.5
    assert 0.75 < (sds / exact_sds).min() <= (sds / exact_sds).max() < 1.34


def compute_grid_moments(log_density, *axes):
    weights = np.exp(log_density - log_density.max())
    means = np.array([(weights * axis).sum() / weights.sum() for axis in axes])
    squares = np.array([(weights * axis**2).sum() / weights.sum() for axis in axes])
    return means, np.sqrt(squares - means**2)


@pytest.mark.extended
def test_counts_integer_parameter_missing_cell_and_failures(tmp_path):
    source = """
        def simulate_batch(params, rng):
            size, rate = params["size"][:, None], params["rate"][:, None]
            counts = [rng.binomial(size, 0.6, (len(size), 3)), rng.poisson(rate, (len(size), 2))]
            # The chance of success is part of the likelihood, and here it moves the posterior.
            succeeds = rng.random(rate.shape) < np.exp(-0.8 * rate)
            return np.where(succeeds, np.hstack([*counts, 0 * rate + 7]), np.nan)
    """
    priors = {"size": {"kind": "integer", "low": 1, "high": 30}, "rate": uniform(0, 4)}
    spec = NEURAL | {"distance": {"kind": "learned", "missing": "ignore"}}
    fit = Fit(tmp_path, source, priors, [7, 9, 6, np.nan, 2, 7], **spec)
    fit.run(cores=2, max_simulations=2000)
    size, rate = np.meshgrid(np.arange(1, 31), np.linspace(0.005, 4, 400))
    log_density = sum(stats.binom.logpmf(count, size, 0.6) for count in (7, 9, 6))
    log_density += stats.poisson.logpmf(2, rate) - 0.8 * rate
    assert_moments(fit, *compute_grid_moments(log_density, size, rate))
    particles = fit.read_particles()
    assert particles.values.shape == (1000, 2)
    assert (particles.values[:, 0] % 1 == 0).all()
    assert fit.statistics.simulations == 2000
    assert fit.statistics.failed_simulations > 1000
    assert list_findings(fit.statistics) == []


@pytest.mark.extended
def test_long_series_goes_through_learned_summaries(tmp_path):
    design = np.column_stack([np.ones(300), np.linspace(-1, 1, 300)])
    data = np.random.default_rng(0).normal(design @ [1, -2], 2)
    fit = Fit(tmp_path, LINE, {"a": normal(0, 3), "b": normal(0, 3)}, data, **NEURAL)
    fit.run(cores=2, max_simulations=1000)
    covariance = np.linalg.inv(design.T @ design / 4 + np.eye(2) / 9)
    assert_moments(fit, covariance @ design.T @ data / 4, np.sqrt(covariance.diagonal()))
    diagnostics = fit.last_generation.neural
    assert (diagnostics.learned_summaries, diagnostics.exchangeable) == (True, False)


@pytest.fixture(scope="module")
def abc_source(tmp_path_factory):
    data = np.random.default_rng(0).normal(1, 2, 80)
    spec = {"distance": {"kind": "wasserstein"}}
    fit = Fit(tmp_path_factory.mktemp("source"), SAMPLE, SAMPLE_PRIORS, data, **spec)
    return fit.run(max_simulations=2000)


@pytest.mark.extended
def test_reuse_fits_other_sorted_data_without_simulating(tmp_path, abc_source):
    data = np.sort(np.random.default_rng(1).normal(1.3, 2, 80))
    fit = Fit(tmp_path, SAMPLE, SAMPLE_PRIORS, data, reuse=[abc_source], **NEURAL)
    fit.run(cores=2, max_simulations=0)
    mean, sd = np.meshgrid(np.linspace(-1, 4, 200), np.linspace(1, 4, 200))
    log_density = stats.norm.logpdf(data[:, None, None], mean, sd).sum(axis=0)
    assert_moments(fit, *compute_grid_moments(log_density, mean, sd))
    assert fit.statistics.simulations == 0
    assert fit.last_generation.neural.exchangeable
    assert list_findings(fit.statistics) == []


@pytest.mark.extended
def test_wrong_model_is_flagged(tmp_path):
    data = np.random.default_rng(0).lognormal(0, 1, 80)
    fit = Fit(tmp_path, SAMPLE, SAMPLE_PRIORS, data, **NEURAL).run(cores=2, max_simulations=440)
    assert "atypical_data" in list_findings(fit.statistics)


@pytest.mark.extended
def test_interrupted_and_extended_run_equals_one_on_other_cores(tmp_path):
    def create_fit():
        source = "def simulate(params, rng): return rng.normal(params['x'], 1, 3)"
        return Fit(tmp_path, source, {"x": normal(0, 3)}, [0.5, 1, 2], **NEURAL)

    def interrupt(statistics):
        if statistics.progress and statistics.simulations > 250:
            raise KeyboardInterrupt

    fit = create_fit().run(max_simulations=150)
    with pytest.raises(KeyboardInterrupt):
        fit.run(on_progress=interrupt, max_simulations=290)
    fit.run(max_simulations=290)
    assert_same_run(fit, create_fit().run(cores=2, max_simulations=290))


def test_model_that_always_fails_is_reported(tmp_path):
    fit = Fit(
        tmp_path, "def simulate(params, rng): return np.nan", {"x": normal(0, 1)}, 1, **NEURAL
    )
    with pytest.raises(RunError, match="Every simulation failed"):
        fit.run(max_simulations=5000)
    assert fit.statistics.simulations < 2000


@pytest.mark.extended
def test_learned_distance_runs_without_jax(tmp_path):
    script = f"""
import sys
sys.modules["jax"] = None  # makes its import fail, in the forked processes too
from tests.support.engine import Fit, normal
source = "def simulate(params, rng): return rng.normal(params['x'], 1, 3)"
distance = dict(kind="learned", training_simulations=300)
fit = Fit({str(tmp_path)!r}, source, dict(x=normal(0, 3)), [0, 1, 2], distance=distance)
print(fit.run(max_simulations=2000).statistics.calibration_simulations)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert int(result.stdout or 0) >= 300, result.stderr
