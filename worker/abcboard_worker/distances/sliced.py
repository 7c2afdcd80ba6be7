"""Sliced Wasserstein distance: 1-D optimal transport, by sorting, along random directions."""

import numpy as np
from scipy.stats import ortho_group

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import CloudDistance
from abcboard_worker.distances.clouds import PointCloudDistance
from abcboard_worker.numerics import compute_1d_transport_costs, compute_sorted_projections

_VALUES_PER_CHUNK = 2**16  # a chunk of projections fits in the CPU cache


def generate_directions(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    """Generate (max(count, d), d) evenly spread unit vectors that span R^d; (1, 1) if d = 1."""
    if dimension == 1:
        return np.ones((1, 1))
    count = max(count, dimension)
    if dimension == 2:
        angles = np.pi * (np.arange(count) + rng.random()) / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    bases = [ortho_group.rvs(dimension, random_state=rng) for _ in range(0, count, dimension)]
    return np.vstack(bases)[:count]


class SlicedDistance(PointCloudDistance):
    """(mean over directions of W_p^p)^(1/p), after Nadjahi et al. (2020). Exact in 1-D."""

    def __init__(
        self, spec: CloudDistance, dataset: Dataset, p: float, projections: int, seed: int
    ) -> None:
        super().__init__(spec, dataset)
        self._p = p
        rng = np.random.default_rng(seed)
        self.directions = generate_directions(projections, self.observed.shape[1], rng)
        self._observed_projections = compute_sorted_projections(
            self.observed[None], self.directions
        )[0]

    def compare_clouds(self, clouds: Floats, threshold: float) -> Floats:
        point_count = max(clouds.shape[1], len(self.observed))
        chunk_size = max(1, _VALUES_PER_CHUNK // (point_count * len(self.directions)))
        costs = [
            compute_1d_transport_costs(
                compute_sorted_projections(chunk, self.directions),
                self._observed_projections,
                self._p,
            )
            for chunk in np.split(clouds, range(chunk_size, len(clouds), chunk_size))
        ]
        distances: Floats = np.concatenate(costs).mean(axis=1) ** (1 / self._p)
        return np.where(distances < np.inf, distances, np.nan)
