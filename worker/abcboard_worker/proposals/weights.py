"""Operations on importance weights (n,)."""

import math

import numpy as np

from abcboard_core.arrays import Floats, Ints

_MIN_TAIL_SIZE, _MIN_VARIANCE_SHARE = 20, 0.05


def normalize_log_weights(log_weights: Floats) -> Floats:
    weights: Floats = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    return weights


def thin_weights(
    weights: Floats, max_count: int, rng: np.random.Generator, min_weight: float = 0
) -> tuple[Ints, Floats]:
    """Select at most `max_count` rows without duplicates, and return them with unbiased weights.

    Weights above a threshold of at least `min_weight` are kept, and the others are resampled to
    that threshold (Fearnhead and Clifford 2003).
    """
    threshold = max(min_weight, 1e-300)
    if len(weights) > max_count:
        ascending = np.sort(weights)
        # Entry j is the threshold if exactly the j largest weights are kept.
        candidates = np.cumsum(ascending)[::-1][:max_count] / np.arange(max_count, 0, -1)
        threshold = max(threshold, candidates.min())
    cumulative = np.cumsum(np.minimum(weights / threshold, 1)) + rng.uniform(1e-6, 1 - 1e-6)
    rows = np.flatnonzero(np.diff(np.floor(cumulative), prepend=0))[:max_count]
    return rows, np.maximum(weights[rows], threshold)


def estimate_tail_index(weights: Floats) -> float | None:
    """Fit a generalized Pareto shape to the largest weights.

    The estimator is that of Zhang and Stephens (2009), as Vehtari et al. (2024) apply it. Returns
    None if there are too few weights, or if even the largest adds little to their variance.
    """
    size = int(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    tail = np.sort(weights)[-size - 1 :]
    excess = tail[1:] - tail[0]
    if size < _MIN_TAIL_SIZE or excess[size // 4] <= 1e-100 * excess[-1]:
        return None
    if tail[-1] ** 2 < _MIN_VARIANCE_SHARE * (weights @ weights):
        return None
    count = 30 + int(math.sqrt(size))
    grid = 1 - np.sqrt(count / (np.arange(count) + 0.5))
    rates = grid / (3 * excess[size // 4]) + 1 / excess[-1]
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    with np.errstate(all="ignore"):
        log_likelihoods = np.nan_to_num(size * (np.log(-rates / shapes) - shapes - 1), nan=-np.inf)
    return float(np.log1p(-(rates @ normalize_log_weights(log_likelihoods)) * excess).mean())
