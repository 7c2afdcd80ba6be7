"""Noise models against SciPy, and weighted sums against their terms' definitions."""

import numpy as np
import pytest
from scipy import stats

from abcboard_core.dataset import Dataset
from abcboard_worker.distances.likelihood import attach_noise
from abcboard_worker.distances.noise_families import NOISE_FAMILIES
from abcboard_worker.distances.registry import build_distance
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.simulator import Simulator
from tests.support import noise
from tests.support.engine import Fit, normal, uniform


@pytest.fixture
def load_simulator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a model changes the working directory

    def load(fit):
        problem = fit.build_problem()
        return Simulator(
            problem.models[0], problem.spec.priors, problem.dataset, tmp_path
        ), problem.spec.distance

    yield load
    ModelCode.deactivate()


@pytest.mark.parametrize("name", noise.NOISE_CASES)
def test_likelihood_and_noise_match_scipy(tmp_path, load_simulator, name):
    fit, _ = noise.build_decay_case(tmp_path, name, seed=1, point_count=2)
    _, max_level, max_noise, make_distribution = noise.NOISE_CASES[name]
    simulator, distance = load_simulator(fit)
    values = np.array([[0.7 * max_level, 0.4, 0.3 * (max_noise or 1)]])[:, : len(simulator.priors)]
    curve = 0.7 * max_level * np.exp(-0.4 * noise.TIMES)
    expected = make_distribution(curve, 0.3 * (max_noise or 1))
    (batch,) = simulator.iterate_batches(values, (0, 0, 0), 1)
    terms = noise.compute_log_density(expected, fit.dataset.arrays["y"])
    actual = build_distance(distance, simulator, 0).compute_distances(batch, np.inf)
    assert actual == pytest.approx([-np.nansum(terms)])
    attach_noise(simulator, distance)
    draws = np.array([each["y"] for each in simulator.simulate(values.repeat(3000, axis=0), 0)])
    for points in (expected.ppf(0.1), expected.ppf(0.7)):
        assert (draws <= points).mean(axis=0) == pytest.approx(expected.cdf(points), abs=0.04)


@pytest.mark.parametrize(
    ("kind", "fields", "outputs", "expected"),
    [
        ("poisson", {}, [0, -1e-9, -1], [-np.inf, -np.inf, np.nan]),
        ("log_normal", {"sd": 1}, [0, -1], [-np.inf, np.nan]),
        ("binomial", {"trials": 5}, [0, 1, 1.1], [-np.inf, -np.inf, np.nan]),
        ("binomial", {"probability": 0.5}, [1, -1], [-np.inf, np.nan]),
        ("negative_binomial", {"dispersion": 2}, [0, -1], [-np.inf, np.nan]),
    ],
)
def test_impossible_measurement_differs_from_invalid_output(kind, fields, outputs, expected):
    with np.errstate(all="ignore"):
        actual = NOISE_FAMILIES[kind].compute_log_density(
            np.array(2.0), np.array(outputs, float), **fields
        )
    np.testing.assert_equal(actual, expected)


def test_noise_by_column_reads_parameters_columns_and_scalar_outputs(tmp_path, load_simulator):
    source = (
        'def simulate(params, rng): return {"count": params["x"], "level": [1, 2, params["x"]]}'
    )
    arrays = {"level": [1.5, np.nan, 2], "error": [0.5, np.nan, 2], "count": [3, 0, 5]}
    data = Dataset({name: np.array(values, float) for name, values in arrays.items()}, ("error",))
    spec = {
        "count": {"kind": "negative_binomial", "dispersion": "k"},
        "level": {"kind": "normal", "sd": "error"},
    }
    priors = {"x": uniform(0, 9), "k": {"kind": "fixed", "value": 2}}
    simulator, distance = load_simulator(
        noise.build_noise_fit(tmp_path, source, priors, data, spec)
    )
    (batch,) = simulator.iterate_batches(np.array([[4.0]]), (0, 0, 0), 1)
    expected = stats.norm([1, 4], [0.5, 2]).logpdf([1.5, 2]).sum()
    expected += stats.nbinom(2, 2 / 6).logpmf([3, 0, 5]).sum()
    assert build_distance(distance, simulator, 0).compute_distances(batch, np.inf) == pytest.approx(
        [-expected]
    )


TWO_SCALES = """
    def simulate_batch(params, rng):
        shape = (len(params["a"]), 20)
        small = params["a"][:, None] + rng.normal(size=shape)
        return np.stack([small, 1000 * (params["b"][:, None] + rng.normal(size=shape))], axis=2)
"""
SUM_PRIORS = {"a": normal(0, 3), "b": normal(0, 3)}
SUM_DATA = Dataset(
    {"small": np.linspace(-0.6, 2.6, 20), "large": 1000 * np.linspace(-2.6, 0.6, 20)}
)
TERMS = [
    {"distance": {"kind": "wasserstein", "p": 1}, "columns": ["small"], "weight": 2},
    {"distance": {"kind": "summary"}, "columns": ["large"], "weight": 0.5},
]


def test_weighted_sum_matches_its_terms(tmp_path):
    distance = {"kind": "sum", "terms": TERMS}
    fit = Fit(tmp_path, TWO_SCALES, SUM_PRIORS, SUM_DATA, distance=distance).run(max_generations=3)
    expected = [
        2 * stats.wasserstein_distance(output["data"][:, 0], SUM_DATA.arrays["small"])
        + 0.5 * abs(output["data"][:, 1].mean() + 1000)
        for output in fit.read_outputs()
    ]
    assert fit.read_particles().distances == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "scheme"), [("mad", "pooled"), ("adaptive", "classic")])
def test_adapted_weights_recover_parameter_of_small_column(tmp_path, scale, scheme):
    distance = {"kind": "sum", "terms": [term | {"weight": 1} for term in TERMS], "scale": scale}
    fit = Fit(
        tmp_path,
        TWO_SCALES,
        SUM_PRIORS,
        SUM_DATA,
        distance=distance,
        scheme=scheme,
        population_size=400,
    )
    means, sds = fit.run(max_simulations=30_000).compute_moments()
    assert means == pytest.approx([1, -1], abs=0.2)
    assert (sds < 0.7).all()  # the exact sd is 0.22, and without a scale that of a stays near 3


def test_weighted_sum_is_adjusted_toward_exact_posterior(tmp_path):
    distance = {"kind": "sum", "terms": TERMS, "scale": "mad"}
    fit = Fit(tmp_path, TWO_SCALES, SUM_PRIORS, SUM_DATA, distance=distance, population_size=1000)
    adjusted = fit.run(max_generations=2).adjust_particles()
    covariance = np.cov(adjusted.T, aweights=fit.read_particles().weights)
    assert covariance.diagonal() ** 0.5 == pytest.approx(20**-0.5, rel=0.2)
