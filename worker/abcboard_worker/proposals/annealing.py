"""The importance scheme's proposals, which affect its efficiency and not its target.

A search raises the likelihood's exponent from 0 to 1. Part of each proposal follows that tempered
posterior, which keeps every plausible region in play. The rest follows the best points, which
reaches a narrow mode long before tempering would.
"""

from collections.abc import Callable

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.weighted import compute_ess
from abcboard_worker.proposals.fitting import fit_proposal
from abcboard_worker.proposals.mixture import GaussianMixture, fit_mixture
from abcboard_worker.proposals.weighted_pool import WeightedPool, compute_log_prior
from abcboard_worker.proposals.weights import thin_weights

_MIN_STEP_OVERLAP = 0.5  # the relative effective size that one step of the exponent keeps
_ELITE_WEIGHT = 0.4
_SEARCH_INFLATION = 1.3
_LOCAL_COUNT, _LOCAL_WEIGHT, _LOCAL_SCALE = 12, 0.4, 0.3
_MAX_FIT_SIZE, _MAX_COMPONENT_COUNT = 2000, 6
_MIN_RELATIVE_WEIGHT = 0.02  # lighter points are resampled before a fit
_PRIOR_WEIGHT, _EXPLORATION_WEIGHT, _EXPLORATION_EXPONENT = 0.02, 0.12, 0.3


def get_round_size(dimension: int) -> int:
    return max(100, 25 * dimension)


def get_fit_ess(dimension: int) -> int:
    """Return the effective sample size that a proposal needs to be fitted to."""
    return max(30, 10 * dimension)


def find_largest_exponent(is_valid: Callable[[float], bool], low: float) -> float:
    """Bisect [low, 1] on a log scale. Return `low` if no larger exponent is valid."""
    if is_valid(1):
        return 1
    start, high = max(low, 1e-100), 1.0
    while high > 1.02 * start:
        middle = float(np.sqrt(start * high))
        if is_valid(middle):
            low = start = middle
        else:
            high = middle
    return low


def advance_exponent(pool: WeightedPool, exponent: float, limits_step: bool = True) -> float:
    """Raise `exponent` as far as the points still represent the tempered posterior."""
    if exponent == 1 or not len(pool.points):
        return exponent
    min_ess = get_fit_ess(pool.points.latent.shape[1])
    current = pool.points.compute_weights(exponent) + 1e-300

    def is_valid(candidate: float) -> bool:
        weights = pool.points.compute_weights(candidate)
        is_small_step = not limits_step or (weights**2 / current).sum() <= 1 / _MIN_STEP_OVERLAP
        return is_small_step and compute_ess(weights) >= min_ess

    return find_largest_exponent(is_valid, exponent)


def fit_next_proposal(
    pool: WeightedPool, exponent: float, rng: np.random.Generator
) -> GaussianMixture:
    """The search resumes whenever a new point outweighs the posterior that it had found."""
    dimension = pool.points.latent.shape[1]
    prior, min_ess = GaussianMixture.standard_normal(dimension), get_fit_ess(dimension)
    if not dimension or len(pool.points) < dimension + 3:
        return prior
    if exponent == 1 and compute_ess(pool.points.compute_weights(1)) >= 2 * min_ess:
        rows, weights = _select_points(pool, 1, min_ess, rng)
        points = pool.points.latent[rows]
        log_target = compute_log_prior(points) + pool.points.log_likelihoods[rows]
        main = fit_proposal(points, weights, log_target, rng)
        other_weight = _EXPLORATION_WEIGHT
        other = _fit_search_proposal(pool, _EXPLORATION_EXPONENT, min_ess, rng)
    else:
        main = _fit_search_proposal(pool, min(1.5 * exponent, 1), min_ess, rng)
        other_weight, other = _ELITE_WEIGHT, _fit_search_proposal(pool, 1, min_ess // 2, rng)
    return GaussianMixture.combine(
        (1 - other_weight - _PRIOR_WEIGHT, main), (other_weight, other), (_PRIOR_WEIGHT, prior)
    )


def _select_points(
    pool: WeightedPool, exponent: float, min_ess: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Return rows to fit to, and weights that are clipped until their effective size is `min_ess`.

    Clipping is that of Koblents and Miguez (2015).
    """
    log_weights = pool.points.compute_log_weights(exponent)
    descending, count = np.sort(log_weights)[::-1], 1
    while True:
        weights = np.exp(np.minimum(log_weights - descending[min(count, len(descending)) - 1], 0))
        if count >= min_ess or compute_ess(weights) >= min_ess:
            break
        count += 1 + count // 4
    min_weight = _MIN_RELATIVE_WEIGHT * weights.sum() / compute_ess(weights)
    rows, weights = thin_weights(weights, _MAX_FIT_SIZE, rng, min_weight)
    return rows, weights / weights.sum()


def _fit_search_proposal(
    pool: WeightedPool, exponent: float, min_ess: int, rng: np.random.Generator
) -> GaussianMixture:
    rows, weights = _select_points(pool, exponent, min_ess, rng)
    # Overstating the effective size admits more components, and shrinks their correlations less.
    ess, latent = 3 * compute_ess(weights), pool.points.latent
    fitted = fit_mixture(latent[rows], weights, ess, _MAX_COMPONENT_COUNT, rng)
    # Narrower components on the heaviest points follow curved ridges and separate modes.
    centers = latent[np.argsort(pool.points.compute_log_weights(exponent))[-_LOCAL_COUNT:]]
    local = fitted.make_local_components(centers, np.zeros(len(centers)), _LOCAL_COUNT)
    return GaussianMixture.combine(
        (1 - _LOCAL_WEIGHT, fitted.scale_covariances(_SEARCH_INFLATION)),
        (_LOCAL_WEIGHT, local.scale_covariances(_LOCAL_SCALE)),
    )
