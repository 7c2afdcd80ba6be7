"""Gaussian mixtures: weighted EM fitting, sampling and density evaluation."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from abcboard_core.arrays import Floats, Ints
from abcboard_worker.compiled import compile_kernel

_MAX_EM_ITERATIONS, _WEIGHT_OPTIMIZATION_STEPS = 30, 12
_CHUNK_SIZE = 512  # points per chunk, so that the responsibilities fit in the CPU cache
_MIN_COMPONENT_WEIGHT = 2e-3  # lighter components add evaluation time and negligible density
_EM_TOLERANCE = 2e-3  # minimum increase of the mean log density per iteration


@compile_kernel
def _compute_normal_log_density(
    points_transposed: Floats, mean: Floats, factor: Floats, workspace: Floats, out: Floats
) -> None:
    """Write the log density of N(mean, factor factor') at `points_transposed` (k, n) to `out`."""
    k, n = points_transposed.shape
    constant = -k * math.log(2 * math.pi) / 2
    for a in range(k):
        constant -= math.log(factor[a, a])
    out[:] = constant
    for a in range(k):
        for i in range(n):
            workspace[a, i] = points_transposed[a, i] - mean[a]
        for b in range(a):
            for i in range(n):
                workspace[a, i] -= factor[a, b] * workspace[b, i]
        inverse = 1 / factor[a, a]
        for i in range(n):
            workspace[a, i] *= inverse
            out[i] -= workspace[a, i] * workspace[a, i] / 2


@compile_kernel
def _compute_weighted_log_densities(
    points_transposed: Floats, weights: Floats, means: Floats, factors: Floats
) -> tuple[Floats, Floats]:
    """Compute log(weight * density) (K, n) at `points_transposed` (k, n), and its maxima (n,)."""
    n = points_transposed.shape[1]
    terms, workspace = np.empty((len(weights), n)), np.empty_like(points_transposed)
    max_terms = np.full(n, -np.inf)
    for c in range(len(weights)):
        row, offset = terms[c], math.log(weights[c])
        _compute_normal_log_density(points_transposed, means[c], factors[c], workspace, row)
        for i in range(n):
            row[i] += offset
            max_terms[i] = row[i] if row[i] > max_terms[i] else max_terms[i]
    return terms, max_terms


@compile_kernel
def _compute_shifted_terms(
    points_transposed: Floats, weights: Floats, means: Floats, factors: Floats
) -> tuple[NDArray[np.float32], Floats]:
    """Like `_compute_weighted_log_densities`, with the maxima subtracted, in single precision."""
    terms, max_terms = _compute_weighted_log_densities(points_transposed, weights, means, factors)
    shifted = np.empty(terms.shape, np.float32)
    for c in range(len(weights)):
        for i in range(len(max_terms)):
            # The floor avoids subnormal exponentials, which are slow.
            shifted[c, i] = max(terms[c, i] - max_terms[i], -60.0)
    return shifted, max_terms


@compile_kernel
def _run_e_step(
    points_transposed: Floats, weights: Floats, means: Floats, factors: Floats
) -> tuple[Floats, Floats]:
    """Compute the responsibilities (K, n) and log density (n,) at `points_transposed` (k, n)."""
    n = points_transposed.shape[1]
    responsibilities, log_density = _compute_weighted_log_densities(
        points_transposed, weights, means, factors
    )
    total = np.zeros(n)
    for c in range(len(weights)):
        for i in range(n):
            log_ratio = responsibilities[c, i] - log_density[i]
            responsibilities[c, i] = (
                1.0 if log_ratio == 0 else math.exp(log_ratio) if log_ratio > -40 else 0.0
            )
            total[i] += responsibilities[c, i]
    for c in range(len(weights)):
        for i in range(n):
            responsibilities[c, i] /= total[i]
    for i in range(n):
        log_density[i] += math.log(total[i])
    return responsibilities, log_density


@compile_kernel
def _run_m_step(
    points_transposed: Floats, weights: Floats, responsibilities: Floats, ess: float
) -> tuple[Floats, Floats, Floats]:
    """Compute the component weights (K,), means (K, k) and Cholesky factors (K, k, k).

    Each covariance is shrunk toward the pooled variances of all components.
    """
    component_count, (k, n) = len(responsibilities), points_transposed.shape
    component_weights, means, covariances = (
        np.empty(component_count),
        np.empty((component_count, k)),
        np.empty((component_count, k, k)),
    )
    pooled_variances, centered = np.zeros(k), np.empty((k, n))
    for c in range(component_count):
        point_weights = responsibilities[c] * weights
        component_weights[c] = point_weights.sum() + 1e-12
        weighted_sums = points_transposed @ point_weights
        for a in range(k):  # a slice assignment would take seconds to compile
            means[c, a] = weighted_sums[a] / component_weights[c]
        sqrt_weights = np.sqrt(point_weights)
        for a in range(k):
            for i in range(n):
                centered[a, i] = (points_transposed[a, i] - means[c, a]) * sqrt_weights[i]
        scatter = centered @ centered.T
        for a in range(k):
            for b in range(k):
                covariances[c, a, b] = scatter[a, b] / component_weights[c]
            pooled_variances[a] += component_weights[c] * covariances[c, a, a]
    factors = np.empty_like(covariances)
    for c in range(component_count):
        # Shrinkage decreases with the component's effective sample size, which regularizes small
        # components and preserves the strong correlations of large ones.
        shrinkage = 1 / (1 + (component_weights[c] * ess / (k + 1)) ** 2) + 1e-12
        covariance = (1 - shrinkage) * covariances[c]
        for a in range(k):
            covariance[a, a] += shrinkage * pooled_variances[a] + 1e-12 * covariance[a, a] + 1e-32
        factor = np.linalg.cholesky(covariance)
        for a in range(k):
            for b in range(k):
                factors[c, a, b] = factor[a, b]
    return component_weights / component_weights.sum(), means, factors


def _run_em(
    points_transposed: Floats, weights: Floats, responsibilities: Floats, ess: float
) -> tuple[Floats, Floats, Floats, Floats, float]:
    """Run weighted EM from the initial `responsibilities` (K, n).

    Return the component weights, means, Cholesky factors, final responsibilities and the weighted
    mean log density.
    """
    log_likelihood = -np.inf
    for _ in range(_MAX_EM_ITERATIONS):
        component_weights, means, factors = _run_m_step(
            points_transposed, weights, responsibilities, ess
        )
        responsibilities, log_density = _run_e_step(
            points_transposed, component_weights, means, factors
        )
        log_likelihood, previous_log_likelihood = float(log_density @ weights), log_likelihood
        if log_likelihood - previous_log_likelihood < _EM_TOLERANCE:
            break
    return component_weights, means, factors, responsibilities, log_likelihood


@compile_kernel
def _transform_noise(noise: Floats, components: Ints, means: Floats, factors: Floats) -> Floats:
    """Map standard normal `noise` (n, k) to samples of the given `components` (n,)."""
    points = np.empty_like(noise)
    for i, c in enumerate(components):
        for a in range(noise.shape[1]):
            points[i, a] = means[c, a]
            for b in range(a + 1):
                points[i, a] += factors[c, a, b] * noise[i, b]
    return points


@dataclass(frozen=True)
class GaussianMixture:
    weights: Floats
    """(K,), summing to 1"""
    means: Floats
    """(K, k)"""
    factors: Floats
    """(K, k, k): the covariances' lower Cholesky factors"""

    @classmethod
    def standard_normal(cls, dimension: int) -> Self:
        return cls(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])

    @classmethod
    def combine(cls, *weighted_mixtures: tuple[float, "GaussianMixture"]) -> Self:
        """Concatenate (weight, mixture) pairs, whose weights sum to 1, into one mixture."""
        return cls(
            np.concatenate([weight * mixture.weights for weight, mixture in weighted_mixtures]),
            np.concatenate([mixture.means for _, mixture in weighted_mixtures]),
            np.concatenate([mixture.factors for _, mixture in weighted_mixtures]),
        )

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        components = self.weights.cumsum()[:-1].searchsorted(rng.random(n))
        return _transform_noise(
            rng.standard_normal((n, self.means.shape[1])), components, self.means, self.factors
        )

    def _compute_responsibilities(self, points: Floats) -> tuple[Floats, Floats]:
        points_transposed = np.ascontiguousarray(points.T)
        return _run_e_step(points_transposed, self.weights, self.means, self.factors)

    def compute_log_density(self, points: Floats) -> Floats:
        chunks = np.split(points, range(_CHUNK_SIZE, len(points), _CHUNK_SIZE))
        return np.concatenate([self._compute_responsibilities(chunk)[1] for chunk in chunks])

    def approximate_log_density(self, points: Floats) -> Floats:
        """Compute the log density to about 1e-6, faster, with single-precision exponentials."""
        parts = []
        for chunk in np.split(points, range(_CHUNK_SIZE, len(points), _CHUNK_SIZE)):
            transposed = np.ascontiguousarray(chunk.T)
            terms, offsets = _compute_shifted_terms(
                transposed, self.weights, self.means, self.factors
            )
            parts.append(offsets + np.log(np.exp(terms, out=terms).sum(axis=0)))
        return np.concatenate(parts)

    def scale_covariances(self, factor: float) -> Self:
        """Return a copy with each covariance multiplied by `factor`."""
        return replace(self, factors=self.factors * math.sqrt(factor))

    def make_local_components(self, points: Floats, log_variance_terms: Floats, count: int) -> Self:
        """Center `count` components on the `points` (n, k) with the largest variance term /
        density.

        Each takes the covariance of the component with the highest responsibility for its point.
        """
        responsibilities, log_density = self._compute_responsibilities(points)
        indices = np.argsort(log_density - log_variance_terms)[:count]
        factors = self.factors[responsibilities[:, indices].argmax(axis=0)]
        return type(self)(np.full(len(indices), 1 / len(indices)), points[indices], factors)

    def prune_components(self, min_weight: float) -> Self:
        """Drop the components with a weight below `min_weight`, and renormalize."""
        is_retained = self.weights >= min_weight
        weights = self.weights[is_retained]
        return type(self)(
            weights / weights.sum(), self.means[is_retained], self.factors[is_retained]
        )

    def optimize_weights(self, points: Floats, log_variance_terms: Floats) -> Self:
        """Reweight the components to minimize the sum of variance term / density over `points`.

        `points` is (n, k) and `log_variance_terms` (n,). The problem is convex, and each step of
        the fixed-point iteration decreases the objective.
        """
        responsibilities, log_density = self._compute_responsibilities(points)
        density_ratios = responsibilities / self.weights[:, None]
        objective_terms, weights = (
            np.exp(log_variance_terms - log_density - (log_variance_terms - log_density).max()),
            self.weights,
        )
        for _ in range(_WEIGHT_OPTIMIZATION_STEPS):
            weights = (
                weights
                * np.sqrt(density_ratios @ (objective_terms / (weights @ density_ratios) ** 2))
                + 1e-300
            )
            weights /= weights.sum()
        return replace(self, weights=weights).prune_components(_MIN_COMPONENT_WEIGHT)


def fit_mixture(
    points: Floats, weights: Floats, ess: float, max_component_count: int, rng: np.random.Generator
) -> GaussianMixture:
    """Fit a mixture to `points` (n, k) with `weights` (n,) and effective sample size `ess`.

    BIC selects the number of components, up to `max_component_count`.
    """
    k = points.shape[1]
    points_transposed = np.ascontiguousarray(points.T)
    parameter_count = 1 + k + k * (k + 1) / 2
    standardized = (points - weights @ points) / (points.std(axis=0) + 1e-300)
    # k-means++ initialization: sample each center in proportion to weight * squared distance from
    # the nearest previous center.
    min_squared_distances, labels = np.full(len(points), np.inf), np.zeros(len(points), dtype=int)
    best, best_bic, best_count = GaussianMixture.standard_normal(k), np.inf, 0
    for component_count in range(
        1, max(1, min(max_component_count, int(ess / (3 * parameter_count)))) + 1
    ):
        cumulative_weights = (
            weights * min_squared_distances if component_count > 1 else weights
        ).cumsum()
        center = standardized[
            min(
                cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1]),
                len(cumulative_weights) - 1,
            )
        ]
        squared_distances = np.einsum("ij,ij->i", standardized - center, standardized - center)
        labels[squared_distances < min_squared_distances] = component_count - 1
        min_squared_distances = np.minimum(min_squared_distances, squared_distances)
        responsibilities = (labels == np.arange(component_count)[:, None]).astype(float)
        component_weights, means, factors, _, log_likelihood = _run_em(
            points_transposed, weights, responsibilities, ess
        )
        bic = component_count * parameter_count * math.log(ess) - 2 * ess * log_likelihood
        if bic < best_bic:
            best, best_bic, best_count = (
                GaussianMixture(component_weights, means, factors),
                bic,
                component_count,
            )
        elif component_count >= best_count + 2:
            break
    return best
