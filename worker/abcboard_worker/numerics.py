"""Array functions and types that several packages share."""

import math
from functools import lru_cache
from typing import Protocol

import numpy as np

from abcboard_core.arrays import Floats, Ints


class LatentDistribution(Protocol):
    """A distribution on points (n, k), such as a Gaussian mixture."""

    def sample(self, n: int, rng: np.random.Generator) -> Floats: ...
    def compute_log_density(self, points: Floats) -> Floats: ...
    def approximate_log_density(self, points: Floats) -> Floats: ...


def raise_abs_inplace(values: Floats, p: float) -> Floats:
    """Compute |values|^p in place."""
    if p == 2:
        return np.square(values, out=values)
    np.abs(values, out=values)
    return values if p == 1 else np.power(values, p, out=values)


def get_power_of_two_scale(values: Floats) -> float:
    """Return a power of two near max |values|. Dividing by it is exact and prevents overflow."""
    max_magnitude = float(np.abs(values).max(initial=0))
    return math.ldexp(1, min(math.frexp(max_magnitude)[1], 1023)) if max_magnitude > 0 else 1.0


@lru_cache(maxsize=64)
def compute_monotone_plan(n: int, m: int) -> tuple[Ints, Ints, Floats]:
    """Compute the optimal plan between sorted samples of sizes `n` and `m`.

    Return the row index, column index and mass of each edge.
    """
    breakpoints = np.union1d(np.arange(1, n + 1) * m, np.arange(1, m + 1) * n)
    return (breakpoints - 1) // m, (breakpoints - 1) // n, np.diff(breakpoints, prepend=0) / (n * m)


def compute_sorted_projections(clouds: Floats, directions: Floats) -> Floats:
    """Project `clouds` (B, n, d) onto `directions` (K, d), and sort. Return (B, K, n)."""
    clouds_transposed = clouds.transpose(0, 2, 1)
    projections = (
        clouds_transposed * directions
        if directions.shape[1] == 1
        else directions @ clouds_transposed
    )
    projections.sort(axis=2)
    return projections


def compute_1d_transport_costs(simulated: Floats, observed: Floats, p: float) -> Floats:
    """Compute W_p^p (B, K) between sorted `simulated` (B, K, n) and `observed` (K, m)."""
    n, m = simulated.shape[2], observed.shape[1]
    if n == m:
        costs: Floats = raise_abs_inplace(simulated - observed, p).sum(axis=2) / n
        return costs
    rows, columns, mass = compute_monotone_plan(n, m)
    displacements = simulated.take(rows, axis=2) - observed[:, columns]
    return np.asarray((raise_abs_inplace(displacements, p) * mass).sum(axis=2))


def compute_norms(residuals: Floats, p: float) -> Floats:
    """Compute the (B,) p-norms of `residuals` (B, L); NaN for a non-finite row."""
    power_sums = raise_abs_inplace(residuals.copy(), p).sum(axis=1)
    norms: Floats = power_sums ** (1 / p)
    # Recompute the rows that underflowed or overflowed, scaled by their largest residual.
    for row in np.flatnonzero(
        (power_sums < 1e-280) & residuals.any(axis=1) | (power_sums == np.inf)
    ):
        max_magnitude = np.abs(residuals[row]).max()
        norms[row] = max_magnitude * raise_abs_inplace(residuals[row] / max_magnitude, p).sum() ** (
            1 / p
        )
    return norms
