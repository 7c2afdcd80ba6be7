"""The importance scheme against grids and closed forms, and its diagnostics."""

import numpy as np
import pytest
from scipy import stats

from abcboard_core.analysis.evidence_findings import describe_unreliable_weights
from abcboard_core.errors import RunError
from abcboard_core.weighted import compute_ess
from abcboard_worker.proposals.weights import estimate_tail_index, thin_weights
from tests.support import noise
from tests.support.engine import Fit, assert_same_run, normal, uniform
from tests.support.noise import build_noise_fit

IDENTITY = """
    def simulate_batch(params, rng):
        return params["x"]
"""
UNIT_NOISE = {"kind": "normal", "sd": 1}


def assert_exact(fit, exact):
    """The tolerances are five standard errors, with a kurtosis of up to 9 for the sds."""
    mean_error, sd_error, evidence_error = noise.compute_errors(fit, exact)
    error = fit.last_generation.ess**-0.5
    assert fit.last_generation.epsilon == 1
    assert mean_error < 5 * error
    assert sd_error < 7 * error
    assert abs(evidence_error) < 5 * fit.last_generation.evidence[0].log_evidence_error


def compute_identity_posterior(values, sd):
    """Return the mean, sd and log evidence for x ~ N(0, 3^2) and values ~ N(x, sd^2)."""
    precision = 1 / 9 + len(values) / sd**2
    log_evidence = stats.multivariate_normal(cov=9 + sd**2 * np.eye(len(values))).logpdf(values)
    return sum(values) / sd**2 / precision, precision**-0.5, log_evidence


@pytest.mark.parametrize("name", ["log_normal", "poisson"])
def test_posterior_and_evidence_match_grid(tmp_path, name):
    fit, exact = noise.build_decay_case(tmp_path, name, seed=1, point_count=50)
    assert_exact(fit.run(max_simulations=4000), exact)
    assert fit.last_generation.ess > 1200
    assert describe_unreliable_weights(fit.last_generation.evidence[0]) is None


def test_stochastic_model_matches_closed_form(tmp_path):
    fit, exact = noise.build_latent_case(tmp_path, seed=1)
    assert_exact(fit.run(max_simulations=6000), exact)


def test_separate_modes_get_their_exact_shares(tmp_path):
    source = IDENTITY.replace('params["x"]', 'params["x"] ** 2')
    fit = build_noise_fit(tmp_path, source, {"x": normal(1, 2)}, [4.0], UNIT_NOISE | {"sd": 0.01})
    particles = fit.run(max_simulations=5000).read_particles()
    positive, negative = stats.norm(1, 2).pdf([2, -2])
    actual = particles.weights @ (particles.values[:, 0] < 0)
    assert actual == pytest.approx(negative / (positive + negative), abs=0.05)


def test_model_choice_uses_evidences_and_prior_probabilities(tmp_path):
    values, priors = [0.5, 1.5, 0.7], [{"x": normal(0, 3)}, {"x": {"kind": "fixed", "value": 0}}]
    fit = build_noise_fit(tmp_path, [IDENTITY] * 2, priors, values, UNIT_NOISE)
    fit.spec["candidates"][0]["prior_probability"] = 3
    fit.spec["candidates"][1]["prior_probability"] = 1
    fit.run(max_simulations=4000)
    exact = [compute_identity_posterior(values, 1)[2], stats.norm.logpdf(values).sum()]
    actual = [each.log_evidence for each in fit.last_generation.evidence]
    assert actual == pytest.approx(exact, abs=0.06)
    odds = 3 * np.exp(exact[0] - exact[1])
    assert fit.statistics.model_probabilities[0] == pytest.approx(odds / (1 + odds), abs=0.02)


def test_extension_on_other_cores_equals_one_run(tmp_path):
    fits = [noise.build_latent_case(tmp_path, seed=2)[0] for _ in range(2)]
    fits[0].run(max_simulations=730).run(cores=2, max_simulations=1500)
    assert_same_run(fits[0], fits[1].run(max_simulations=1500))


def test_min_ess_stops_run_and_population_size_limits_particles(tmp_path):
    fit = build_noise_fit(
        tmp_path, IDENTITY, {"x": normal(0, 3)}, [1.0], UNIT_NOISE, population_size=300
    )
    fit.run(min_ess=1000)
    sizes = [generation.evidence[0].ess for generation in fit.statistics.generations]
    assert fit.stop_reason == "min_ess"
    assert sizes[-2] < 1000 <= sizes[-1]
    assert len(np.unique(fit.read_particles().values)) == len(fit.read_particles().values) == 300


def test_small_budget_gives_tempered_particles_and_warning(tmp_path):
    fit = build_noise_fit(tmp_path, IDENTITY, {"x": normal(0, 3)}, [1.0], UNIT_NOISE | {"sd": 1e-5})
    generation = fit.run(max_simulations=200).last_generation
    assert generation.epsilon > 100
    assert "effective sample size is 1," in describe_unreliable_weights(generation.evidence[0])


def test_stored_simulations_of_abc_run_give_exact_posterior(tmp_path):
    priors, values = {"x": normal(0, 3)}, [1.0]
    source = Fit(tmp_path, IDENTITY, priors, values, population_size=500).run(max_simulations=3000)
    fit = build_noise_fit(tmp_path, IDENTITY, priors, values, UNIT_NOISE, reuse=[source])
    assert_exact(fit.run(max_simulations=0), compute_identity_posterior(values, 1))
    assert fit.statistics.simulations == 0
    assert_exact(fit.run(max_simulations=1500), compute_identity_posterior(values, 1))


def test_failed_simulations_have_zero_likelihood(tmp_path):
    source = IDENTITY.replace('params["x"]', 'np.where(params["x"] > 0, params["x"], np.nan)')
    fit = build_noise_fit(tmp_path, source, {"x": normal(0, 3)}, [0.0], UNIT_NOISE)
    (evidence,) = fit.run(max_simulations=3000).last_generation.evidence
    expected = compute_identity_posterior([0.0], 1)[2] - np.log(2)
    assert evidence.log_evidence == pytest.approx(expected, abs=5 * evidence.log_evidence_error)
    assert fit.statistics.failed_simulations > 100


def test_impossible_data_fails_with_explanation(tmp_path):
    source = IDENTITY.replace('params["x"]', '0 * params["x"]')
    fit = build_noise_fit(tmp_path, source, {"x": uniform(0, 1)}, [3.0], {"kind": "poisson"})
    with pytest.raises(RunError, match="has a positive likelihood"):
        fit.run(max_simulations=500)


def test_thinning_preserves_expected_weights():
    rng = np.random.default_rng(0)
    weights, totals = rng.lognormal(0, 2, 50), np.zeros(50)
    for _ in range(4000):
        rows, thinned = thin_weights(weights, 10, rng)
        assert len(rows) == 10
        totals[rows] += thinned / 4000
    assert totals == pytest.approx(weights, abs=0.04 * thinned.min())
    assert compute_ess(thinned) <= 10


@pytest.mark.parametrize("shape", [0.6, 1, 1.5])
def test_tail_index_matches_pareto_shape(shape):
    weights = stats.genpareto(shape).rvs(100_000, np.random.default_rng(0))
    assert estimate_tail_index(weights) == pytest.approx(shape, rel=0.2)
    assert estimate_tail_index(np.minimum(weights, 5)) is None
