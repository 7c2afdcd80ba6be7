"""The classic scheme's proposal: a normal kernel around each particle."""

import numpy as np
from pyabc.transition import silverman_rule_of_thumb

from abcboard_core.arrays import Floats
from abcboard_core.weighted import compute_ess, resample_indices

_MAX_CENTER_COUNT = 2000  # keeps the cost of the weights linear in the population size
_PAIRS_PER_CHUNK = 2**16


class KernelTransition:
    """pyABC's MultivariateNormalTransition, on latent points and with log densities."""

    def __init__(self, points: Floats, weights: Floats) -> None:
        """Fit the kernel to latent `points` (n, k) with `weights` (n,) that sum to 1."""
        count, dimension = points.shape
        ess = compute_ess(weights)
        self._mean = weights @ points
        # Avoid a singular covariance: use the prior's if there are too few points, and the
        # unweighted one if the effective sample size is too small.
        if count < dimension + 2 or not dimension:
            covariance = np.eye(dimension)
        else:
            covariance_weights = weights if ess >= min(dimension + 2, count / 2) else None
            covariance = np.atleast_2d(np.cov(points, aweights=covariance_weights, rowvar=False))
            covariance += np.diag(1e-12 * covariance.diagonal() + 1e-32)
        if count > _MAX_CENTER_COUNT:
            indices, multiplicities = np.unique(
                resample_indices(weights, _MAX_CENTER_COUNT), return_counts=True
            )
            points, weights = points[indices], multiplicities / _MAX_CENTER_COUNT
            ess = min(ess, compute_ess(weights))
        self._cholesky_factor = np.linalg.cholesky(covariance) * silverman_rule_of_thumb(
            ess, dimension
        )
        self._points, self._weights = points[weights > 0], weights[weights > 0]

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        centers = self._points[rng.choice(len(self._points), n, p=self._weights)]
        points: Floats = centers + rng.standard_normal(centers.shape) @ self._cholesky_factor.T
        return points

    def compute_log_density(self, points: Floats) -> Floats:
        whitening = np.linalg.inv(self._cholesky_factor).T
        whitened, centers = (
            (points - self._mean) @ whitening,
            (self._points - self._mean) @ whitening,
        )
        offsets = np.log(self._weights) - (centers**2).sum(axis=1) / 2
        chunk_size, log_sums = max(1, _PAIRS_PER_CHUNK // len(centers)), []
        for chunk in np.split(whitened, range(chunk_size, len(whitened), chunk_size)):
            terms = chunk @ centers.T
            terms += offsets
            max_terms = terms.max(axis=1, keepdims=True)
            terms -= max_terms
            log_sums.append(max_terms[:, 0] + np.log(np.exp(terms, out=terms).sum(axis=1)))
        log_normalizer = np.log(self._cholesky_factor.diagonal() * np.sqrt(2 * np.pi)).sum()
        log_density: Floats = (
            np.concatenate(log_sums) - (whitened**2).sum(axis=1) / 2 - log_normalizer
        )
        return log_density
