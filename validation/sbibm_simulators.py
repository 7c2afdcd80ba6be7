"""The tasks of Lueckmann et al. (2021) that `simulators` lacks, written from their definitions."""

from pathlib import Path

import numpy as np
from scipy.special import expit


def _stack_parameters(params):
    return np.column_stack(list(params.values()))


def _integrate_ode(compute_slope, state, step, steps_per_output):
    """Return ten states (10, d, n) of a Runge-Kutta solution from `state` (d, n)."""
    outputs = [state]
    for _ in range(9):
        for _ in range(steps_per_output):
            first = compute_slope(state)
            second = compute_slope(state + step / 2 * first)
            third = compute_slope(state + step / 2 * second)
            fourth = compute_slope(state + step * third)
            state = state + step * (first + 2 * second + 2 * third + fourth) / 6
        outputs.append(state)
    return np.array(outputs)


def gaussian_linear_batch(params, rng):
    return rng.normal(_stack_parameters(params), np.sqrt(0.1))


def to_glm_coefficients(scores):
    """Map standard normal `scores` (n, 10) to the GLM's correlated prior."""
    differences = np.eye(9) - np.eye(9, k=-1)
    factor = differences @ differences + np.diag(np.sqrt(np.arange(9) / 9))
    precision = np.diag([0.5, *[0] * 9])
    precision[1:, 1:] = factor.T @ factor
    return scores @ np.linalg.cholesky(np.linalg.inv(precision)).T


def _read_design_matrix():
    return np.loadtxt(Path(__file__).with_name("design_matrix.csv"), delimiter=",", skiprows=1)


def bernoulli_glm_raw_batch(params, rng):
    logits = to_glm_coefficients(_stack_parameters(params)) @ _read_design_matrix().T
    return rng.random(logits.shape) < expit(logits)


def bernoulli_glm_batch(params, rng):
    return bernoulli_glm_raw_batch(params, rng) @ _read_design_matrix()


def sir_batch(params, rng):
    contact, recovery = _stack_parameters(params).T

    def compute_slope(logs):
        susceptible, infected = np.exp(logs)
        return np.array([-contact * infected, contact * susceptible - recovery])

    start = np.log([1 - 1e-6, 1e-6])[:, None] + 0 * contact
    infected = np.exp(_integrate_ode(compute_slope, start, 0.5, 34)[:, 1].T)
    return rng.binomial(1000, np.minimum(infected, 1))


def lotka_volterra_batch(params, rng):
    a, b, c, d = _stack_parameters(params).T

    def compute_slope(logs):
        prey, predators = np.exp(logs)
        return np.array([a - b * predators, d * prey - c])

    logs = _integrate_ode(compute_slope, np.log([30.0, 1.0])[:, None] + 0 * a, 0.07, 30)
    return np.exp(rng.normal(logs.transpose(2, 1, 0).reshape(len(a), 20), 0.1))
