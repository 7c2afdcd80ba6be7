"""SciPy, multivariate normal and constrained priors, and the prior probabilities of candidates."""

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError
from scipy import stats

from abcboard_core.analysis.constrained_prior import apply_constraint
from abcboard_core.errors import RunError
from abcboard_core.history import open_history
from abcboard_core.spec.joint_priors import Priors, compute_log_prior
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from abcboard_worker.priors.joint import JointPrior
from tests.support import noise
from tests.support.engine import NOISY, Fit, assert_same_run, uniform
from tests.support.noise import ORDERED_DATA, ORDERED_PRIORS, format_ordered_model

parse_priors = TypeAdapter(Priors).validate_python
COVARIANCE = [[4, -1.6, 0.3], [-1.6, 1, 0], [0.3, 0, 0.25]]
BLOCK = {"kind": "multivariate_normal", "mean": [1, 2, 3], "covariance": COVARIANCE}


def scipy_prior(name, **parameters):
    return {"kind": "scipy", "name": name, "parameters": parameters}


def sample_prior(priors, count=20_000):
    return JointPrior(parse_priors(priors)).sample_parameters(count, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (scipy_prior("weibull_min", c=2, scale=3), stats.weibull_min(2, scale=3)),
        (scipy_prior("cauchy", loc=5), stats.cauchy(5)),
        (scipy_prior("poisson", mu=3), stats.poisson(3)),
        (scipy_prior("norm") | {"low": 9}, stats.truncnorm(9, np.inf)),
        (scipy_prior("expon") | {"high": 2}, stats.truncexpon(2)),
    ],
)
def test_scipy_prior_has_its_distribution(prior, expected):
    values, points = sample_prior({"x": prior}), expected.ppf([0.01, 0.2, 0.5, 0.9])
    assert (values <= points).mean(axis=0) == pytest.approx(expected.cdf(points), abs=0.015)
    extremes = JointPrior(parse_priors({"x": prior})).to_parameters(np.array([[-50.0], [50.0]]))
    assert (np.abs(extremes) < 1e100).all()


def test_multivariate_normal_has_its_covariance_and_density():
    priors = {"z, a, m": BLOCK, "u": uniform(0, 2)}
    values = sample_prior(priors)
    assert np.cov(values[:, :3].T) == pytest.approx(np.array(COVARIANCE), rel=0.05, abs=0.02)
    expected = stats.multivariate_normal([1, 2, 3], COVARIANCE).logpdf(values[:9, :3]) - np.log(2)
    assert compute_log_prior(parse_priors(priors), values[:9]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"x": scipy_prior("weibul_min", c=2)}, "did you mean 'weibull_min'"),
        ({"x": scipy_prior("ttest_ind")}, "no univariate distribution"),
        ({"x": scipy_prior("weibull_min", k=2)}, "takes c, and optionally loc and scale"),
        ({"x": scipy_prior("weibull_min", c=-2)}, "not valid parameters"),
        ({"x": scipy_prior("norm", loc=[1, 2])}, "not valid parameters"),
        ({"x": scipy_prior("poisson", mu=2, loc=0.5)}, "loc must be an integer"),
        ({"x": scipy_prior("expon") | {"high": -1}}, "no probability between"),
        ({"a, b": BLOCK}, "must list as many"),
        ({"a, b, c": BLOCK, "a": uniform(0, 1)}, "a has two priors"),
        ({"a, b": BLOCK | {"mean": [0, 0], "covariance": [[1, 0.5], [0, 1]]}}, "symmetric"),
        ({"a, b, c": BLOCK | {"covariance": 1.9 * np.eye(3) - 0.9}}, "not positive definite"),
        ({"a": {"kind": BLOCK["kind"], "mean": 0, "sd": 1, "correlations": {"b": 0.5}}}, "'b'"),
    ],
)
def test_invalid_prior_is_refused_with_cause(priors, message):
    with pytest.raises(ValidationError, match=message):
        parse_priors(priors)


def test_discrete_scipy_prior_gives_model_integers_and_exact_posterior(tmp_path):
    source = """
        def simulate_batch(params, rng):
            assert params["n"].dtype == np.int64
            return rng.binomial(params["n"], 0.5)
    """
    fit = Fit(tmp_path, source, {"n": scipy_prior("poisson", mu=6)}, [2.0], population_size=1500)
    means, sds = fit.run().compute_moments()
    assert fit.stop_reason == "exact_match"
    assert (means[0], sds[0]) == pytest.approx((2 + 3, 3**0.5), abs=0.2)  # 2 + Poisson(3)


@pytest.mark.extended
@pytest.mark.parametrize("scheme", ["pooled", "classic", "neural", "learned", "importance"])
def test_constraint_restricts_posterior_without_simulating_outside(tmp_path, scheme):
    """The model raises for values outside the constraint."""
    arguments = (tmp_path, format_ordered_model("constraint"), ORDERED_PRIORS, ORDERED_DATA)
    if scheme == "importance":
        spec = {"kind": "normal", "sd": noise.ORDERED_SD}
        fit = noise.build_noise_fit(
            tmp_path, format_ordered_model("constraint", 0), *arguments[2:], spec
        )
    elif scheme == "neural":
        fit = Fit(*arguments, scheme=scheme, distance={"kind": "learned"}, population_size=1000)
    elif scheme == "learned":  # a constant third output makes the summaries worth learning
        source = (
            arguments[1]
            .replace("return values +", "values = values +")
            .replace("shape)", "shape)\n        return np.pad(values, ((0, 0), (0, 1)))")
        )
        distance = {"kind": "learned", "training_simulations": 3000}
        fit = Fit(
            tmp_path,
            source,
            ORDERED_PRIORS,
            [*ORDERED_DATA, 0],
            distance=distance,
            population_size=500,
        )
    else:
        fit = Fit(*arguments, scheme=scheme, population_size=500)
    fit.run(max_simulations={"neural": 225, "importance": 2000}.get(scheme, 25_000))
    exact_means, exact_sds, _ = noise.integrate_ordered_model()
    (means, sds), values = fit.compute_moments(), fit.read_particles().values
    tolerance = 0.5 if scheme == "neural" else 0.25
    assert (values[:, 0] < values[:, 1]).all()
    assert fit.statistics.failed_simulations == 0
    assert (means - exact_means) / exact_sds == pytest.approx(0, abs=tolerance)
    assert sds == pytest.approx(exact_sds, rel=tolerance)


def test_constrained_run_is_extended_exactly_and_stores_its_prior(tmp_path):
    arguments = (tmp_path, format_ordered_model("constraint"), ORDERED_PRIORS, ORDERED_DATA)
    fit = Fit(*arguments).run(max_simulations=900).run(cores=2, max_simulations=2000)
    assert_same_run(fit, Fit(*arguments).run(max_simulations=2000))
    with open_history(fit.history) as connection:
        marginal = apply_constraint(fit.problem.spec.priors, connection, 0)["b"].to_scipy()
    points = np.array([0.2, 0.5, 0.8])  # the larger of two uniform values
    assert marginal.pdf(points) == pytest.approx(2 * points, abs=0.12)
    assert marginal.cdf(points) == pytest.approx(points**2, abs=0.02)
    assert marginal.std() == pytest.approx(18**-0.5, abs=0.01)
    simulations = fit.read_simulations()
    is_first = simulations["generation"] == 0
    assert np.exp(simulations["log_proposal_density"][is_first]) == pytest.approx(2, rel=0.02)


def test_adjustment_is_withheld_if_it_violates_constraint(tmp_path):
    source = (
        NOISY + "\n    def constraint(params):\n        return np.floor(5 * params['x']) % 2 == 0"
    )
    fit = Fit(tmp_path, source, {"x": uniform(-10, 10)}, [0.0], population_size=1000)
    with pytest.raises(AdjustmentNotApplicableError, match="violates the model's constraint"):
        fit.run(max_generations=1).adjust_particles()


@pytest.mark.parametrize(("method", "expected"), [("constraint", 0.3), ("nan", 0.15 / 0.85)])
def test_classic_model_choice_normalizes_constraint_but_not_failures(tmp_path, method, expected):
    sources = [format_ordered_model(method), format_ordered_model("sort")]
    fit = Fit(
        tmp_path,
        sources,
        [ORDERED_PRIORS] * 2,
        ORDERED_DATA,
        scheme="classic",
        population_size=2000,
    )
    for candidate, probability in zip(fit.spec["candidates"], (0.3, 0.7), strict=True):
        candidate["prior_probability"] = probability
    for generation in fit.run(max_generations=3).statistics.generations:
        assert generation.model_probabilities[0] == pytest.approx(expected, abs=0.045)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("params['x'] == 0.5", "allows 0 of"),
        ("params['x']", "must return .* booleans"),
        ("0 < params['x'] < 1", "gets an array for each parameter"),
    ],
)
def test_unusable_constraint_fails_with_cause(tmp_path, expression, message):
    source = f"{NOISY}\n    def constraint(params):\n        return {expression}"
    with pytest.raises(RunError, match=message):
        Fit(tmp_path, source, {"x": uniform(0, 1)}, [0.0]).run()
