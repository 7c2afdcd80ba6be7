"""Priors and model choice, against SciPy and closed forms."""

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy import stats

from abcboard_core.errors import RunError
from abcboard_core.spec.priors import Prior
from abcboard_worker.priors.joint import JointPrior
from tests.support.engine import NOISY, Fit, normal, uniform

PRIORS = [
    (uniform(10, 50), stats.uniform(10, 40)),
    ({"kind": "log_uniform", "low": 1e-6, "high": 10}, stats.loguniform(1e-6, 10)),
    (normal(-2, 3), stats.norm(-2, 3)),
    (
        {"kind": "truncated_normal", "mean": 1, "sd": 2, "low": 0},
        stats.truncnorm(-0.5, np.inf, 1, 2),
    ),
    ({"kind": "log_normal", "mu": -3, "sigma": 0.5}, stats.lognorm(0.5, scale=np.exp(-3))),
    ({"kind": "gamma", "shape": 0.7, "rate": 4}, stats.gamma(0.7, scale=0.25)),
    ({"kind": "beta", "alpha": 2, "beta": 0.5}, stats.beta(2, 0.5)),
    ({"kind": "exponential", "rate": 5}, stats.expon(scale=0.2)),
    ({"kind": "integer", "low": -3, "high": 4}, stats.randint(-3, 5)),
]


@pytest.mark.extended
@pytest.mark.parametrize(("prior", "exact"), PRIORS, ids=[prior["kind"] for prior, _ in PRIORS])
def test_posterior_equals_prior_for_uninformative_data(tmp_path, scheme, prior, exact):
    source = "def simulate_batch(params, rng): return rng.normal(size=len(params['x']))"
    fit = Fit(tmp_path, source, {"x": prior}, [0], scheme=scheme, population_size=2000)
    particles = fit.run(max_generations=3).read_particles()
    points = exact.ppf(np.linspace(0.02, 0.98, 25))
    cdf_errors = particles.weights @ (particles.values <= points) - exact.cdf(points)
    assert np.abs(cdf_errors).max() < 2 / np.sqrt(
        fit.last_generation.ess
    )  # Kolmogorov's bound at 0.1%


@pytest.mark.parametrize(("prior", "exact"), PRIORS, ids=[prior["kind"] for prior, _ in PRIORS])
def test_to_parameters_attains_bounds_only_for_integer_prior(prior, exact):
    joint = JointPrior({"x": TypeAdapter(Prior).validate_python(prior)})
    (low,), (high,) = joint.to_parameters(np.array([[-40.0], [40.0]]))
    if prior["kind"] == "integer":
        assert (low, high) == exact.support()
    else:
        assert exact.support()[0] < low < high < exact.support()[1]


def test_fixed_parameter_is_passed_to_model_and_not_inferred(tmp_path, scheme):
    source = NOISY.replace('params["x"] +', 'params["x"] + params["shift"] +')
    priors = {"shift": {"kind": "fixed", "value": 3}, "x": uniform(-10, 10)}
    fit = Fit(tmp_path, source, priors, [0], scheme=scheme).run()
    assert fit.read_particles().names == ["x"]
    assert fit.compute_moments()[0] == pytest.approx(-3, abs=0.3)


def test_model_probabilities_match_closed_form(tmp_path):
    source = """
        def simulate_batch(params, rng):
            total = sum(params.values())
            return total + rng.normal(size=len(total))
    """
    priors = [
        {"x": normal(0, 1)},
        {"x": uniform(0, 8)},
        {"x": normal(0, 2), "y": normal(4, 1)},
        {"x": {"kind": "fixed", "value": 2}},
    ]
    evidence = [
        stats.norm.pdf(1, 0, np.sqrt(2)),
        (stats.norm.cdf(1) - stats.norm.cdf(-7)) / 8,
        stats.norm.pdf(1, 4, np.sqrt(6)),
        stats.norm.pdf(1, 2),
    ]
    probabilities = [
        Fit(tmp_path, [source] * 4, priors, [1], scheme="classic", population_size=2000, seed=seed)
        .run(min_epsilon=0.15)
        .statistics.model_probabilities
        for seed in range(4)
    ]
    np.testing.assert_allclose(np.mean(probabilities, axis=0), evidence / sum(evidence), atol=0.02)


def test_model_choice_assigns_zero_probability_to_unfit_model(tmp_path):
    priors = [{"x": uniform(50, 60)}, {"x": uniform(-1, 1)}]
    fit = Fit(tmp_path, [NOISY] * 2, priors, [0], scheme="classic").run(max_generations=5)
    assert fit.statistics.model_probabilities == [0, 1]


def test_explicit_thresholds_are_used_unchanged(tmp_path):
    spec = {"scheme": "classic", "epsilon": {"thresholds": [3, 1, 0.25]}}
    fit = Fit(tmp_path, NOISY, {"x": uniform(-5, 5)}, [0], **spec).run()
    assert [generation.epsilon for generation in fit.statistics.generations] == [3, 1, 0.25]
    assert fit.stop_reason == "thresholds"
    assert fit.read_particles().distances.max() <= 0.25


@pytest.mark.extended
@pytest.mark.parametrize(
    ("scheme", "distance", "sd"),
    [
        ("pooled", {"kind": "euclidean"}, 20 / 12**0.5),
        ("pooled", {"kind": "euclidean", "scale": "mad"}, 1),
        ("classic", {"kind": "euclidean", "scale": "mad"}, 1),
        ("classic", {"kind": "adaptive_euclidean"}, 1),
    ],
)
def test_mad_scaling_recovers_posterior_from_small_scale_statistic(tmp_path, scheme, distance, sd):
    """Unscaled, the posterior is the prior. Scaled, it is near the exact N(2, 1)."""
    source = """
        def simulate_batch(params, rng):
            noise = rng.normal(size=(len(params["x"]), 3))
            return noise * [1e-3, 1e3, 0] + 1e-3 * params["x"][:, None] * [1, 0, 0]
    """
    spec = {"distance": distance, "scheme": scheme, "population_size": 500}
    priors, data = {"x": uniform(-10, 10)}, [2e-3, 0, 0]
    fits = [Fit(tmp_path, source, priors, data, seed=seed, **spec).run() for seed in range(4)]
    actual_mean, actual_sd = np.mean([np.ravel(fit.compute_moments()) for fit in fits], axis=0)
    assert actual_mean == pytest.approx(2 if sd == 1 else 0, abs=0.12 * sd)
    if "scale" in distance:  # x's statistic has a MAD of 5, so the threshold adds a disc of 5 eps
        sd = np.mean([np.hypot(1, 5 * fit.last_generation.epsilon / 2) for fit in fits])
    assert actual_sd == pytest.approx(sd, rel=0.12)


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("summary", "def summary(data): return {} * data"),
        ("custom", "def distance(x, y): return {} * sum(abs(each) for each in np.ravel(x - y))"),
    ],
)
def test_model_choice_rejects_candidates_with_different_distances(tmp_path, kind, function):
    def compute_model_probabilities(*factors):
        sources = [
            f"{NOISY}{chr(10) * i}    {function.format(factor)}" for i, factor in enumerate(factors)
        ]
        spec = {"distance": {"kind": kind}, "scheme": "classic"}
        fit = Fit(tmp_path, sources, [{"x": normal(0, 1)}] * 2, [1], **spec)
        return fit.run(max_generations=1).statistics.model_probabilities

    assert compute_model_probabilities(2, 2) == pytest.approx([0.5, 0.5], abs=0.15)
    with pytest.raises(RunError, match="model 1 has another"):
        compute_model_probabilities(2, 3)
