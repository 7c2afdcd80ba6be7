"""Statistics of weighted samples. Weights are (n,), non-negative, and need not sum to 1."""

import numpy as np
from numpy.typing import ArrayLike

from abcboard_core.arrays import Floats, Ints


def _compute_weighted_sum(values: Floats, weights: Floats) -> Floats:
    # With `@`, BLAS starts its threads, which costs ten times the sum on a busy machine.
    return np.asarray(np.einsum("i,i...->...", weights, values))


def compute_ess(weights: Floats) -> float:
    """Compute Kish's effective sample size, (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / _compute_weighted_sum(weights, weights))


def compute_weighted_mean(values: Floats, weights: Floats) -> Floats:
    """Compute the mean over the first axis of `values`, which is (n,) or (n, k)."""
    return _compute_weighted_sum(values, weights / weights.sum())


def compute_weighted_sd(values: Floats, weights: Floats) -> Floats:
    """Compute the standard deviation (ddof=0) over the first axis of `values`, (n,) or (n, k)."""
    deviations = values - compute_weighted_mean(values, weights)
    # Rescale, because squares overflow or underflow near the limits of float64.
    scale = np.maximum(np.abs(deviations).max(axis=0), np.finfo(float).tiny)
    return np.asarray(scale * np.sqrt(compute_weighted_mean((deviations / scale) ** 2, weights)))


def compute_weighted_correlation(values: Floats, weights: Floats) -> Floats:
    """Compute the correlation matrix (k, k) of `values` (n, k). A constant column gives zeros."""
    sd = compute_weighted_sd(values, weights)
    scores = (values - compute_weighted_mean(values, weights)) / np.where(sd > 0, sd, np.inf)
    return np.asarray((scores.T * (weights / weights.sum())) @ scores)


def compute_weighted_quantile(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    """Return the smallest value at which the cumulative weight reaches each of `levels`.

    There is no interpolation, so integers stay integers. `values` is (n,) or (n, k); the result
    has the shape of `levels`, followed by k.
    """
    if values.ndim == 2:
        return np.stack(
            [compute_weighted_quantile(column, weights, levels) for column in values.T], -1
        )
    order = np.argsort(values)
    order = order[weights[order] > 0]
    cumulative = np.cumsum(weights[order])
    # The margin keeps rounding in the sum from moving a quantile that falls on a step.
    targets = np.asarray(levels) * cumulative[-1] * (1 - 1e-12)
    return np.asarray(values[order[np.searchsorted(cumulative, targets)]])


def resample_indices(weights: Floats, size: int) -> Ints:
    """Resample indices (size,) in proportion to `weights` (n,).

    Systematic resampling with a fixed offset is deterministic, and each index's count is within
    1 of its expected count.
    """
    cumulative = np.cumsum(weights)
    return np.asarray(np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1]))
