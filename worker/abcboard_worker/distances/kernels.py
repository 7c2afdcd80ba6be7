"""Energy distance and maximum mean discrepancy, each the root of its V-statistic."""

from abc import abstractmethod

import numpy as np
from scipy.spatial.distance import pdist

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import CloudDistance, MmdDistance
from abcboard_worker.distances.clouds import PointCloudDistance
from abcboard_worker.distances.transport_bounds import compute_cost_matrix

_PAIRS_PER_CHUNK = 2**15
_MAX_BANDWIDTH_POINT_COUNT = 2000  # subsample size for the median heuristic


class KernelDistance(PointCloudDistance):
    """sqrt(E k(x, x') + E k(y, y') - 2 E k(x, y)), for a kernel of the squared distance."""

    scales_with_data = False

    def _precompute_observed_term(self) -> None:
        self._observed_term = self._compute_kernel_mean(self.observed, self.observed)

    @abstractmethod
    def _compute_kernel_sum(self, squared_distances: Floats) -> float:
        """Sum the kernel over `squared_distances`, which may be overwritten."""

    def _compute_kernel_mean(self, x: Floats, y: Floats) -> float:
        """Average the kernel over all pairs of rows of `x` (n, d) and `y` (m, d)."""
        y_transposed, chunk_size = np.ascontiguousarray(y.T), max(1, _PAIRS_PER_CHUNK // len(y))
        chunks = (
            compute_cost_matrix(x[start : start + chunk_size], y_transposed, 2.0, False)
            for start in range(0, len(x), chunk_size)
        )
        return sum(map(self._compute_kernel_sum, chunks)) / (len(x) * len(y))

    def compare_clouds(self, clouds: Floats, threshold: float) -> Floats:
        terms = [
            self._compute_kernel_mean(x, x) - 2 * self._compute_kernel_mean(x, self.observed)
            for x in clouds
        ]
        squared_distances = np.array(terms) + self._observed_term
        # Clamp rounding errors to 0, so that a permutation of the data has distance 0.
        return np.sqrt(
            np.where(squared_distances > 1e-14 * abs(self._observed_term), squared_distances, 0)
        )


class EnergyKernelDistance(KernelDistance):
    """The kernel is -|x - y| (Székely and Rizzo 2013). The result scales as sqrt(data unit)."""

    def __init__(self, spec: CloudDistance, dataset: Dataset) -> None:
        super().__init__(spec, dataset)
        self._precompute_observed_term()

    def _compute_kernel_sum(self, squared_distances: Floats) -> float:
        return -self.unit * float(np.sqrt(squared_distances, out=squared_distances).sum())

    def _compute_kernel_mean(self, x: Floats, y: Floats) -> float:
        if x.shape[1] > 1:
            return super()._compute_kernel_mean(x, y)
        # In 1-D, the sum of |x - y| over y follows from the rank of x and the prefix sums of y.
        x_sorted, y_sorted = np.sort(x[:, 0]), np.sort(y[:, 0])
        ranks, prefix_sums = (
            y_sorted.searchsorted(x_sorted),
            np.concatenate([[0], y_sorted.cumsum()]),
        )
        totals = x_sorted * (2 * ranks - len(y_sorted)) + prefix_sums[-1] - 2 * prefix_sums[ranks]
        return -self.unit * float(totals.sum()) / (len(x) * len(y))


class GaussianKernelDistance(KernelDistance):
    """The kernel is exp(-distance^2 / (2 bandwidth^2)) (Gretton et al. 2012)."""

    def __init__(self, spec: MmdDistance, dataset: Dataset) -> None:
        super().__init__(spec, dataset)
        if spec.bandwidth is not None:
            bandwidth = spec.bandwidth / self.unit
        else:
            pairwise_distances = pdist(
                self.observed[:: -(-len(self.observed) // _MAX_BANDWIDTH_POINT_COUNT)]
            )
            bandwidth = (
                float(np.median(pairwise_distances[pairwise_distances > 0]))
                if pairwise_distances.any()
                else 1.0
            )
        self._exponent_scale = -0.5 / bandwidth**2
        self._precompute_observed_term()

    def _compute_kernel_sum(self, squared_distances: Floats) -> float:
        squared_distances *= self._exponent_scale
        np.maximum(
            squared_distances, -700, out=squared_distances
        )  # exp is slow where it underflows
        return float(np.exp(squared_distances, out=squared_distances).sum())
