"""Reference posteriors, computed independently of the engine."""

import numpy as np
from scipy import stats

_CHUNK_SIZE = 500_000


def build_scipy_priors(case):
    distributions = []
    for prior in case.priors.values():
        if prior["kind"] == "normal":
            distributions.append(stats.norm(prior["mean"], prior["sd"]))
        elif prior["kind"] == "integer":
            distributions.append(stats.randint(prior["low"], prior["high"] + 1))
        else:
            distributions.append(stats.uniform(prior["low"], prior["high"] - prior["low"]))
    return distributions


def sample_prior(case, n, rng):
    return np.column_stack([prior.rvs(n, random_state=rng) for prior in build_scipy_priors(case)])


def compute_log_prior(case, values):
    return sum(prior.logpdf(x) for prior, x in zip(build_scipy_priors(case), values.T, strict=True))


def compute_moments(values, weights=None):
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))


def marginal_error(values, weights, exact):
    """Average the marginal W1 distances from `values` (n, k) to `exact` (m, k), in exact sds."""
    pairs = zip(values.T, exact.T, strict=True)
    return np.mean([stats.wasserstein_distance(x, y, weights) / y.std() for x, y in pairs])


def compute_abc_moments(case, epsilons, sample_count=40_000):
    """Compute the ABC posterior's means and sds at each Euclidean threshold in `epsilons`."""
    rng, data = np.random.default_rng(0), case.data(0)
    if case.simulator.endswith("_noise"):
        # Acceptance implies theta + noise = data + a point in the epsilon ball; solve for theta.
        size = (5 * sample_count, len(data))
        ball = rng.standard_normal(size)
        ball *= (rng.random(size[0]) ** (1 / len(data)) / np.linalg.norm(ball, axis=1))[:, None]
        centered = data - case.simulate(np.zeros(size), rng)
        thetas = (centered + epsilon * ball for epsilon in epsilons)
        return [compute_moments(theta, np.exp(compute_log_prior(case, theta))) for theta in thetas]
    values, distances = np.empty((0, len(case.priors))), np.empty(0)
    while (distances <= min(epsilons)).sum() < sample_count:  # rejection sampling
        theta = sample_prior(case, _CHUNK_SIZE, rng)
        chunk_distances = np.linalg.norm(
            case.simulate(theta, rng).reshape(_CHUNK_SIZE, -1) - data, axis=1
        )
        is_accepted = chunk_distances <= max(epsilons)
        values, distances = (
            np.vstack([values, theta[is_accepted]]),
            np.append(distances, chunk_distances[is_accepted]),
        )
    return [compute_moments(values[distances <= epsilon]) for epsilon in epsilons]


def exact_posterior(case, data, start, rng, walker_count=100, step_count=500):
    """Sample the exact posterior by differential-evolution MCMC (ter Braak 2006)."""

    def compute_log_posterior(values):
        log_density = compute_log_prior(case, values)
        is_in_support = log_density > -np.inf
        columns = values[is_in_support].T[:, :, None]
        log_density[is_in_support] += LOG_LIKELIHOODS[case.simulator](data, *columns).sum(axis=1)
        return np.nan_to_num(log_density, nan=-np.inf)

    k = len(case.priors)
    points = np.array(start) * (1 + 0.01 * rng.standard_normal((walker_count, k)))
    log_density, chain = compute_log_posterior(points), []
    for step in range(step_count):
        active, complement = slice(step % 2, None, 2), points[1 - step % 2 :: 2]
        a, b = rng.integers(len(complement), size=(2, len(complement)))
        proposed = points[active] + 2.38 / np.sqrt(2 * k) * (complement[a] - complement[b])
        proposed_log_density = compute_log_posterior(proposed)
        is_accepted = (
            np.log(rng.random(len(proposed_log_density)))
            < proposed_log_density - log_density[active]
        )
        points[active][is_accepted], log_density[active][is_accepted] = (
            proposed[is_accepted],
            proposed_log_density[is_accepted],
        )
        chain.append(points.copy())
    return np.vstack(chain[step_count // 2 :: 4])


def _compute_g_and_k_log_likelihood(x, a, b, g, k):
    """Invert the quantile function on a grid; the density is phi(z) / Q'(z)."""
    z = np.linspace(-6, 6, 1500)
    quantiles = a + b * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z
    densities = stats.norm.logpdf(z) - np.log(np.gradient(quantiles, z, axis=1))
    rows = [np.interp(x, q, d, -np.inf, -np.inf) for q, d in zip(quantiles, densities, strict=True)]
    return np.reshape(rows, (-1, len(x)))


def _compute_correlated_normal_log_likelihood(data, mean_x, mean_y, sd_x, sd_y, rho):
    x, y = data.T
    conditional_moments = mean_y + rho * sd_y * (x - mean_x) / sd_x, sd_y * np.sqrt(1 - rho**2)
    return stats.norm.logpdf(x, mean_x, sd_x) + stats.norm.logpdf(y, *conditional_moments)


def _compute_autoregression_log_likelihood(x, phi, sigma):
    first = stats.norm.logpdf(x[0], 0, sigma / np.sqrt(1 - phi**2))
    return np.hstack([first, stats.norm.logpdf(x[1:], phi * x[:-1], sigma)])


LOG_LIKELIHOODS = {
    "gamma": lambda x, shape, scale: stats.gamma.logpdf(x, shape, scale=scale),
    "weibull": lambda x, shape, scale: stats.weibull_min.logpdf(x, shape, scale=scale),
    "student": lambda x, location, scale, df: stats.t.logpdf(x, df, location, scale),
    "g_and_k": _compute_g_and_k_log_likelihood,
    "correlated_normal": _compute_correlated_normal_log_likelihood,
    "autoregression": _compute_autoregression_log_likelihood,
    "decay": lambda x, start, rate, floor: stats.norm.logpdf(
        x, floor + start * np.exp(-rate * np.linspace(0, 5, 25)), 0.2
    ),
}
