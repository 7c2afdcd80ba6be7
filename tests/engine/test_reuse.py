"""Runs that start from another run's stored simulations."""

import shutil

import numpy as np
import pytest
from scipy import stats

from abcboard_core.errors import RunError
from abcboard_worker.engine.messages import AcceptanceCriteria, ReusePlan
from abcboard_worker.engine.schemes.pooled import PooledScheme
from abcboard_worker.engine.schemes.registry import SCHEMES
from tests.support.engine import NOISY, Fit, assert_same_run, normal, uniform

LOGGED = """
    import os
    def simulate_batch(params, rng):
        with open(os.environ["CALL_LOG"], "a") as log:
            log.write("." * len(params["x"]))
        output = params["x"][:, None] + rng.normal(size=(len(params["x"]), 5))
        return np.where(params["x"][:, None] < -4, np.nan, output)
    def distance(simulated, observed):
        return abs(simulated.mean() - observed.mean())
"""
PRIORS, DATA = {"x": uniform(-5, 5)}, [0.5, 1, 1.5, 0, 2]


@pytest.fixture
def call_log(tmp_path, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(tmp_path / "calls"))
    return tmp_path / "calls"


@pytest.fixture
def make_fit(tmp_path, call_log):
    return lambda priors=PRIORS, **spec: Fit(
        tmp_path, LOGGED, priors, DATA, **{"population_size": 100} | spec
    )


@pytest.mark.parametrize(
    "distance", [{"kind": "wasserstein"}, {"kind": "euclidean", "scale": "mad"}, {"kind": "custom"}]
)
def test_rescoring_with_the_same_distance_restores_the_population(make_fit, call_log, distance):
    source = make_fit(distance=distance).run(max_simulations=3000)
    call_log.unlink()
    fit = make_fit(distance=distance, reuse=[source]).run(cores=2, max_simulations=0)
    assert not call_log.exists()
    assert (fit.stop_reason, fit.statistics.simulations) == ("max_simulations", 0)
    assert fit.statistics.reused_simulations == source.statistics.stored_simulations
    # The source fitted its scale to 200 successful simulations, and this run to 200 draws.
    if "scale" in distance:
        assert fit.last_generation.epsilon == pytest.approx(source.last_generation.epsilon, rel=0.2)
        return
    actual, expected = fit.read_particles(), source.read_particles()
    np.testing.assert_equal(actual.values, expected.values)
    np.testing.assert_equal(fit.read_outputs(), source.read_outputs())
    np.testing.assert_allclose(actual.weights, expected.weights, rtol=0.1)


def test_another_distance_selects_the_closest_stored_simulations(make_fit, scheme):
    source = make_fit(scheme=scheme).run(max_simulations=3000)
    fit = make_fit(distance={"kind": "summary"}, scheme=scheme, reuse=[source])
    expected = np.sort(np.abs(source.read_simulations()["output/data"].mean(axis=1) - 1))[:100]
    np.testing.assert_allclose(fit.run(max_simulations=0).read_particles().distances, expected)


@pytest.mark.parametrize(
    "spec", [{}, {"scheme": "classic", "distance": {"kind": "adaptive_euclidean"}}]
)
def test_extended_reuse_equals_an_uninterrupted_run(make_fit, spec):
    source = make_fit().run(max_simulations=1000)
    extended = make_fit(reuse=[source], **spec)
    expected = make_fit(reuse=[source], **spec).run(cores=2, max_simulations=2000)
    extended.run(max_simulations=0)
    source.run(max_simulations=1500)
    shutil.rmtree(source.store)
    extended.run(max_simulations=450).run(max_simulations=2000)
    assert len(extended.statistics.generations) > 1
    assert_same_run(extended, expected)


def test_new_simulations_do_not_replay_the_noise_of_a_source_with_the_same_seed(make_fit):
    def read_noise(fit):
        stored = fit.read_simulations()
        noise = (stored["output/data"] - stored["parameters"])[:, 0]
        return set(noise[np.isfinite(noise)].round(12))

    source = make_fit(seed=7).run(max_simulations=1000)
    first = make_fit(seed=7, reuse=[source]).run(max_simulations=1000)
    second = make_fit(seed=7, reuse=[first]).run(max_simulations=1000)
    noises = [read_noise(fit) for fit in (source, first, second)]
    assert len(set.union(*noises)) == sum(map(len, noises)) > 2500


def test_simulations_that_sources_share_are_counted_once(make_fit):
    source, twin = make_fit().run(max_simulations=900), make_fit().run(max_simulations=1500)
    child = make_fit(reuse=[source]).run(max_simulations=500)
    other = make_fit(seed=2).run(max_simulations=700)
    fit = make_fit(reuse=[source, child, twin, other, source]).run(max_simulations=0)
    expected = sum(each.statistics.stored_simulations for each in (twin, child, other))
    assert fit.statistics.reused_simulations == expected
    assert len(np.unique(fit.read_particles().values)) == 100


@pytest.mark.extended
@pytest.mark.parametrize(
    ("stored_prior", "prior", "distribution"),
    [
        (uniform(-5, 5), uniform(0.5, 3), stats.uniform(0.5, 2.5)),
        (normal(0, 3), normal(-1, 1), stats.norm(-1, 1)),
        (uniform(0, 6), {"kind": "log_uniform", "low": 0.2, "high": 5}, stats.loguniform(0.2, 5)),
        (
            {"kind": "integer", "low": -5, "high": 5},
            {"kind": "integer", "low": 1, "high": 3},
            stats.randint(1, 4),
        ),
    ],
)
@pytest.mark.parametrize("budget", [0, 15_000])
def test_reweighted_posterior_matches_the_closed_form(
    tmp_path, scheme, stored_prior, prior, distribution, budget
):
    """The source fits other data with another prior; x + N(0, 1) must be within epsilon of 1."""
    spec = {"population_size": 1000, "scheme": scheme}
    source = Fit(tmp_path, NOISY, {"x": stored_prior}, [1.5], **spec).run(max_simulations=8000)
    fit = Fit(tmp_path, NOISY, {"x": prior}, [1], reuse=[source], **spec)
    (mean,), (sd,) = fit.run(max_simulations=budget).compute_moments()
    epsilon, ess = fit.last_generation.epsilon, fit.last_generation.ess
    grid = distribution.ppf((np.arange(30_000) + 0.5) / 30_000)
    weights = stats.norm.cdf(1 + epsilon - grid) - stats.norm.cdf(1 - epsilon - grid)
    expected_mean = np.average(grid, weights=weights)
    expected_sd = np.sqrt(np.average((grid - expected_mean) ** 2, weights=weights))
    assert (len(fit.statistics.generations) > 1) == (budget > 0)
    # The classic scheme's proposals have no defensive component, so a shifted prior costs ESS.
    assert scheme == "classic" or ess > 300
    assert mean == pytest.approx(expected_mean, abs=4 * expected_sd / np.sqrt(ess))
    assert sd == pytest.approx(expected_sd, rel=4 / np.sqrt(ess))


def test_too_few_stored_simulations_are_filled_from_the_prior(make_fit):
    source = make_fit().run(max_simulations=300)
    fit = make_fit({"x": uniform(4, 5)}, reuse=[source])
    with pytest.raises(RunError, match="Lower population_size, or raise max_simulations"):
        fit.run(max_simulations=0)
    values = fit.run(max_generations=1).read_particles().values
    assert (len(values), values.min() >= 4) == (100, True)
    assert (
        0 < np.isin(values.round(9), source.read_simulations()["parameters"].round(9)).sum() < 100
    )


def test_custom_distance_gets_integer_outputs_in_a_dict(tmp_path):
    source_code = """
        def simulate(params, rng): return {"y": rng.poisson(params["x"], 4)}
        def distance(simulated, observed):
            return np.abs(np.bincount(simulated["y"]).argmax() - observed["y"].mean())
    """
    arguments = (tmp_path, source_code, {"x": uniform(0, 5)}, {"y": [1, 2, 2, 2]})
    source = Fit(*arguments).run(max_simulations=600)
    fit = Fit(*arguments, distance={"kind": "custom"}, reuse=[source]).run(max_simulations=0)
    assert fit.read_particles().distances.min() == 0.25


def test_reuse_plan_selects_rows_within_each_round(make_fit, monkeypatch):
    samples = []

    class RecordingScheme(PooledScheme):
        def plan_generation(self, t, simulation_count):
            if len(samples) < 2:
                criteria = AcceptanceCriteria(np.inf, -np.inf, returns_features=True)
                return ReusePlan(criteria, slice(len(samples), None, 2))
            return super().plan_generation(t, simulation_count)

        def update_population(self, t, sample):
            if len(samples) < 2:
                return samples.append(sample)
            return super().update_population(t, sample)

    source = make_fit().run(max_simulations=1000)
    monkeypatch.setitem(SCHEMES, "pooled", RecordingScheme)
    make_fit({"x": uniform(-5, 2)}, reuse=[source]).run(max_simulations=0)
    stored = source.read_simulations()
    values = stored["parameters"][:, 0]
    rounds = [each for sample in samples for each in sample.reused_rounds]
    assert sum(each.draw_count for each in rounds) == len(values)
    assert sum(len(each.latent) for each in rounds) == (values < 2).sum()
    residuals = np.concatenate([sample.particles.features for sample in samples])
    expected = stored["output/data"][(values > -4) & (values < 2)] - DATA
    np.testing.assert_equal(np.sort(residuals, axis=0), np.sort(expected, axis=0))
