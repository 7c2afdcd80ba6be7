"""The simulators that every tool is timed on. A case appends the values of ROWS and BUSY_S."""

import time
from functools import cache

import numpy as np

ROWS = 100
BUSY_S = 0.0


@cache
def get_covariance(dimension):
    return (np.eye(dimension) + 1) / 2


def normal_batch(params, rng):
    means = np.column_stack([params[name] for name in sorted(params)])
    count, dimension = means.shape
    noise = rng.standard_normal((count, ROWS, dimension))
    return means[:, None] + noise @ np.linalg.cholesky(get_covariance(dimension)).T


def normal(params):
    """Simulate one data set, as in pyABC's Wasserstein example."""
    if BUSY_S:
        deadline = time.thread_time() + BUSY_S
        while time.thread_time() < deadline:
            pass
    means = [params[name] for name in sorted(params)]
    return {"y": np.random.multivariate_normal(means, get_covariance(len(means)), size=ROWS)}


def _compute_g_and_k_quantile(a, b, g, k, z):
    return a + b * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z


def g_and_k_batch(params, rng):
    z = rng.standard_normal((len(params["a"]), ROWS))
    return _compute_g_and_k_quantile(*(params[name][:, None] for name in "abgk"), z)[:, :, None]


def g_and_k(params):
    z = np.random.standard_normal((ROWS, 1))
    return {"y": _compute_g_and_k_quantile(*(params[name] for name in "abgk"), z)}
