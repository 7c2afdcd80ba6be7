"""Proposal fitting for the pooled scheme. Proposals affect its efficiency, not its target."""

import math
from dataclasses import replace

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.weighted import compute_ess
from abcboard_worker.proposals.mixture import GaussianMixture, fit_mixture

_MAX_COMPONENT_COUNT, _MAX_POINT_COUNT = 8, 4000
_OPTIMIZED_WEIGHT, _INFLATED_WEIGHT, _PREVIOUS_WEIGHT = 0.8, 0.1, 0.1
_TAIL_COEFFICIENT = 2
_LOCAL_COMPONENT_COUNT = 12  # these cover narrow regions, such as the end of a ridge or funnel


def fit_proposal(
    points: Floats, weights: Floats, log_prior: Floats, rng: np.random.Generator
) -> GaussianMixture:
    """Fit a Gaussian mixture proposal to `points` (n, k) with importance `weights` (n,).

    `log_prior` (n,) is the prior log density at the points. Covariances are inflated by at least
    1.3 + 0.4 / k, and small modes and tails are upweighted.
    """
    stride = -(-len(points) // _MAX_POINT_COUNT)
    points, weights, log_prior = points[::stride], weights[::stride], log_prior[::stride]
    # Truncate the weights (Ionides 2008), so that no single particle dominates the fit.
    truncated_weights = np.minimum(weights, weights.mean() * math.sqrt(len(weights)) / 2)
    truncated_weights /= truncated_weights.sum()
    ess = compute_ess(truncated_weights)
    fitted = fit_mixture(points, truncated_weights, ess, _MAX_COMPONENT_COUNT, rng)
    single_gaussian = fit_mixture(points, truncated_weights, ess, 1, rng)

    log_volumes = np.log(fitted.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
    tempered_weights = np.sqrt(fitted.weights) * np.exp((log_volumes - log_volumes.max()) / 4)
    fitted = replace(fitted, weights=tempered_weights / tempered_weights.sum())
    inflated = fitted.scale_covariances(1.3 + 0.4 / points.shape[1])

    # The variance of a weighted mean of f is proportional to the posterior mean of f^2 prior / q.
    # Minimizing it for an f that grows in the tails reduces the error of both means and sds.
    whitened = np.linalg.solve(single_gaussian.factors[0], (points - single_gaussian.means[0]).T)
    log_tail_factors = np.log1p(_TAIL_COEFFICIENT * (whitened**2).mean(axis=0))
    log_variance_terms = np.log(weights + 1e-300) + log_prior + log_tail_factors
    candidate_mixture = GaussianMixture.combine(
        (0.4, inflated),
        (0.24, fitted.scale_covariances(2.5)),
        (0.16, single_gaussian.scale_covariances(3)),
        (0.2, inflated.make_local_components(points, log_variance_terms, _LOCAL_COMPONENT_COUNT)),
    )
    return GaussianMixture.combine(
        (_OPTIMIZED_WEIGHT, candidate_mixture.optimize_weights(points, log_variance_terms)),
        (1 - _OPTIMIZED_WEIGHT, fitted.scale_covariances(2)),
    )


def add_defensive_components(
    main_proposal: GaussianMixture, previous_proposals: GaussianMixture
) -> GaussianMixture:
    """Mix `main_proposal` with an inflated copy of itself and with `previous_proposals`.

    `previous_proposals` contains the prior as a component, which bounds the importance weights.
    """
    return GaussianMixture.combine(
        (1 - _INFLATED_WEIGHT - _PREVIOUS_WEIGHT, main_proposal),
        (_INFLATED_WEIGHT, main_proposal.scale_covariances(4)),
        (_PREVIOUS_WEIGHT, previous_proposals),
    )
