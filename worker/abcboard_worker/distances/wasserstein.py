"""The exact Wasserstein distance between multivariate clouds."""

import math

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.spec.distances import WassersteinDistance
from abcboard_worker.distances import transport_bounds
from abcboard_worker.distances.clouds import PointCloudDistance
from abcboard_worker.distances.transport import (
    compute_sparse_transport_cost,
    compute_transport_cost,
)
from abcboard_worker.numerics import compute_1d_transport_costs, compute_sorted_projections

MAX_PAIR_COUNT = 25_000_000
_MAX_STEPS_PER_POINT = 3  # dual ascent steps; under a tenth of POT's solve time
_RELATIVE_MARGIN = 1e-9  # well above a bound's rounding error, and too small to reduce pruning


class ExactDistance(PointCloudDistance):
    """Exact W_p by POT, after lower bounds prune the clouds that exceed the threshold."""

    use_lower_bounds = True
    """Tests and benchmarks disable this to verify that pruning affects only the running time."""

    def __init__(self, spec: WassersteinDistance, dataset: Dataset) -> None:
        super().__init__(spec, dataset)
        self._p, self._cityblock = float(spec.p), spec.metric == "cityblock"
        self._observed_transposed = np.ascontiguousarray(self.observed.T)
        centered = self.observed - self.observed.mean(axis=0)
        self._principal_axes = np.linalg.eigh(centered.T @ centered)[1].T.copy()
        projections = self._principal_axes @ self._observed_transposed
        self._projection_order = np.argsort(projections, axis=1)
        self._observed_projections = np.sort(projections, axis=1)
        self._has_many_ties = 4 * len(np.unique(self.observed, axis=0)) < len(self.observed)

    def compare_clouds(self, clouds: Floats, threshold: float) -> Floats:
        n, m = clouds.shape[1], len(self.observed)
        if n * m > MAX_PAIR_COUNT:
            raise RunError(
                f"Exact transport between {n:,} and {m:,} points is over the limit of "
                f"{MAX_PAIR_COUNT:,} pairs. Use sliced_wasserstein."
            )
        # Integer masses keep POT's flows exact.
        divisor = math.gcd(n, m)
        masses = np.full(n, m / divisor), np.full(m, n / divisor)
        # POT's dense solver is faster than a complete dual ascent for tied points, small clouds,
        # and sizes n and m that split each point's mass over several edges.
        prefer_dense_solver = (
            self._has_many_ties or n * m < 150 or divisor < min(n, m) or m > 15 * n
        )
        if self.use_lower_bounds and not (prefer_dense_solver and threshold == np.inf):
            max_steps = _MAX_STEPS_PER_POINT * (n + m) if prefer_dense_solver else 2**60
            costs = self._compute_pruned_costs(clouds, threshold, masses, max_steps)
        else:
            costs = np.array([self._compute_dense_cost(cloud, masses) for cloud in clouds])
        distances: Floats = costs ** (1 / self._p)
        return distances

    def _compute_dense_cost(self, cloud: Floats, masses: tuple[Floats, Floats]) -> float:
        costs = transport_bounds.compute_cost_matrix(
            cloud, self._observed_transposed, self._p, self._cityblock
        )
        return compute_transport_cost(costs, *masses)

    def _compute_pruned_costs(
        self, clouds: Floats, threshold: float, masses: tuple[Floats, Floats], max_steps: int
    ) -> Floats:
        """Compute W_p^p (B,) for `clouds` (B, n, d); infinity for a pruned cloud."""
        n, m, p = clouds.shape[1], len(self.observed), self._p
        projections = compute_sorted_projections(clouds, self._principal_axes)
        # Along orthonormal axes the 1-D values of W_p form a vector no longer than W_p for
        # p <= 2 (Minkowski), and W_p >= W_2 beyond. Cityblock is at least Euclidean.
        bound_p = min(p, 2)
        lower_bounds = np.sqrt(
            (
                compute_1d_transport_costs(projections, self._observed_projections, bound_p)
                ** (2 / bound_p)
            ).sum(axis=1)
        )
        # The projections' rounding error is proportional to the coordinates, which are of the order
        # of 1 or of `lower_bounds`.
        is_unpruned = (
            lower_bounds * (1 - _RELATIVE_MARGIN) - 1e-12 * len(self._principal_axes) <= threshold
        )
        max_cost = float(np.float64(threshold) ** p)
        capacity = max(n * m // 8, 4 * (n + m))
        edges, edge_costs = np.empty((2, capacity), np.uint64), np.empty(capacity)
        # Derivative of the cost with respect to squared distance, at a typical displacement.
        slopes = p / 2 * (1.5 * lower_bounds + 1e-9) ** (p - 2)
        observed = (self._observed_transposed, self._observed_projections, self._projection_order)
        arguments = (
            clouds,
            projections,
            slopes,
            observed,
            (p, self._cityblock),
            max_cost,
            max_steps,
        )
        costs, candidates = np.full(len(clouds), np.inf), np.flatnonzero(is_unpruned)
        while True:
            position, edge_count = transport_bounds.find_first_unpruned(
                candidates, *arguments, edges, edge_costs
            )
            if edge_count == transport_bounds.EXCEEDS:
                return costs
            index, candidates = candidates[position], candidates[position + 1 :]
            if edge_count != transport_bounds.UNDECIDED:
                rows, columns = edges[:, :edge_count]
                costs[index] = compute_sparse_transport_cost(
                    rows, columns, edge_costs[:edge_count], *masses
                )
            # Near the threshold use the dense solver, because the costs of nearly tied plans differ
            # in their last bits, which must not affect acceptance.
            if (
                edge_count == transport_bounds.UNDECIDED
                or abs(costs[index] - max_cost) < _RELATIVE_MARGIN * max_cost
            ):
                costs[index] = self._compute_dense_cost(clouds[index], masses)
