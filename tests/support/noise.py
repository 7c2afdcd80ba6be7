"""Fits under a noise model, and exact posteriors and evidences to compare them with."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from abcboard_core.dataset import Dataset
from tests.support.engine import Fit, uniform

TIMES = np.linspace(0, 4, 12)
TRIALS = np.tile([20.0, 50.0, 35.0], 4)
DECAY = """
    def simulate_batch(params, rng, observed):
        return params["level"][:, None] * np.exp(-np.outer(params["rate"], observed["time"]))
"""

# By name: the spec, the upper bounds of the uniform priors of level and of the noise parameter s,
# and SciPy's distribution of a measurement given the model's output m.
NOISE_CASES = {
    "normal": ({"sd": "s"}, 60, 10, lambda m, s: stats.norm(m, s)),
    "log_normal": ({"sd": "s"}, 60, 1, lambda m, s: stats.lognorm(s, scale=m)),
    "laplace": ({"scale": "s"}, 60, 10, lambda m, s: stats.laplace(m, s)),
    "log_laplace": ({"scale": "s"}, 60, 1, lambda m, s: stats.loglaplace(1 / s, scale=m)),
    "student_t": ({"scale": "s", "df": 3}, 60, 10, lambda m, s: stats.t(3, m, s)),
    "poisson": ({}, 60, None, lambda m, s: stats.poisson(m)),
    "negative_binomial": ({"dispersion": "s"}, 60, 30, lambda m, s: stats.nbinom(s, s / (s + m))),
    "binomial": ({"trials": "trials"}, 1, None, lambda m, s: stats.binom(TRIALS.astype(int), m)),
    "binomial, thinned": ({"probability": 0.4}, 60, None, lambda m, s: stats.binom(m.round(), 0.4)),
}


def build_noise_fit(directory, source, priors, data, noise, **spec):
    spec = {"population_size": 5000, "scheme": "importance", "noise": noise} | spec
    distance = {"kind": "likelihood", "noise": noise}
    return Fit(directory, source, priors, data, distance=distance, **spec)


def compute_log_density(distribution, values):
    is_discrete = hasattr(distribution.dist, "logpmf")
    return distribution.logpmf(values) if is_discrete else distribution.logpdf(values)


def integrate_grid(compute_log_likelihood, upper_bounds, point_count):
    """Return the means (k,), sds (k,) and log evidence under uniform priors from 0."""
    axes = [high * (np.arange(point_count) + 0.5) / point_count for high in upper_bounds]
    log_likelihoods = compute_log_likelihood(*np.ix_(*axes))
    weights = np.exp(log_likelihoods - logsumexp(log_likelihoods))
    means = np.array([(weights * axis).sum() for axis in np.ix_(*axes)])
    squares = np.array([(weights * axis**2).sum() for axis in np.ix_(*axes)])
    log_evidence = logsumexp(log_likelihoods) - np.log(log_likelihoods.size)
    return means, np.sqrt(squares - means**2), log_evidence


def build_decay_case(directory, name, seed, point_count=70):
    """Return a fit to a decay curve with one empty cell, and the result of `integrate_grid`."""
    fields, max_level, max_noise, make_distribution = NOISE_CASES[name]
    truth = make_distribution(0.6 * max_level * np.exp(-0.5 * TIMES), 0.25 * (max_noise or 1))
    if name == "binomial, thinned":
        truth = stats.binom(truth.args[0].astype(int), 0.4)
    values = truth.rvs(random_state=np.random.default_rng([seed, 7])).astype(float)
    is_present = np.arange(len(TIMES)) != 3
    arrays = {"time": TIMES, "trials": TRIALS, "y": np.where(is_present, values, np.nan)}
    bounds = {"level": max_level, "rate": 1.5} | ({"s": max_noise} if max_noise else {})

    def compute_log_likelihood(level, rate, s=np.ones(1)):  # noqa: B008
        curves = level[..., None] * np.exp(-rate[..., None] * TIMES)
        terms = compute_log_density(make_distribution(curves, s[..., None]), values)
        return terms[..., is_present].sum(axis=-1)

    exact = integrate_grid(
        compute_log_likelihood, bounds.values(), point_count if max_noise else 400
    )
    priors = {key: uniform(0, high) for key, high in bounds.items()}
    noise = {"kind": name.partition(",")[0]} | fields
    dataset = Dataset(arrays, ("time", "trials"))
    return build_noise_fit(directory, DECAY, priors, dataset, noise, seed=seed), exact


def compute_errors(fit, exact):
    """Return the largest errors of a mean, in sds, and of an sd; and that of the log evidence."""
    (means, sds), (exact_means, exact_sds, log_evidence) = fit.compute_moments(), exact
    return (
        np.abs((means - exact_means) / exact_sds).max(),
        np.abs(sds / exact_sds - 1).max(),
        fit.last_generation.evidence[0].log_evidence - log_evidence,
    )


LATENT_NORMAL = """
    def simulate_batch(params, rng):
        return rng.normal(params["mu"][:, None], 0.5, (len(params["mu"]), 5))
"""


def build_latent_case(directory, seed):
    """A stochastic model with noise: y ~ N(x, 1), x ~ N(mu, 0.5^2), mu ~ N(0, 3^2)."""
    values, variance = np.random.default_rng([seed, 7]).normal(2, 1.25**0.5, 5), 1.25
    precision = 1 / 9 + len(values) / variance
    log_evidence = stats.multivariate_normal(cov=9 + variance * np.eye(5)).logpdf(values)
    exact = values.sum() / variance / precision, precision**-0.5, log_evidence
    priors, noise = {"mu": {"kind": "normal", "mean": 0, "sd": 3}}, {"kind": "normal", "sd": 1}
    return build_noise_fit(directory, LATENT_NORMAL, priors, values, noise, seed=seed), exact


# Three descriptions of one model: two ordered uniform values, each measured with noise.
_ORDERED = """
    def simulate_batch(params, rng):
        values = np.column_stack([params["a"], params["b"]])
        {statement}
        return values + {sd} * rng.normal(size=values.shape)
"""
_ORDER_CONSTRAINT = """
    def constraint(params):
        return params["a"] < params["b"]
"""
ORDERED_PRIORS = {"a": uniform(0, 1), "b": uniform(0, 1)}
ORDERED_DATA, ORDERED_SD = np.array([0.45, 0.55]), 0.15


def format_ordered_model(method, sd=ORDERED_SD):
    """`method` is "constraint", "sort", or "nan", which loses half of the prior's mass."""
    statement = {
        "constraint": 'assert (params["a"] < params["b"]).all()',
        "sort": "values.sort(axis=1)",
        "nan": 'values[params["a"] >= params["b"]] = np.nan',
    }[method]
    return _ORDERED.format(statement=statement, sd=sd) + _ORDER_CONSTRAINT * (
        method == "constraint"
    )


def integrate_ordered_model():
    def compute_log_likelihood(a, b):
        noise = stats.norm(0, ORDERED_SD)
        log_likelihood = noise.logpdf(ORDERED_DATA[0] - a) + noise.logpdf(ORDERED_DATA[1] - b)
        with np.errstate(divide="ignore"):
            return log_likelihood + np.log(np.sign(b - a) + 1)

    return integrate_grid(compute_log_likelihood, (1, 1), 400)
