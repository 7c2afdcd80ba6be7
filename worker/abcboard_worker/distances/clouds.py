"""Converts tables to the point clouds that transport and kernel distances compare."""

from abc import abstractmethod

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.spec.distances import CloudDistance, CurveMatching, DelayEmbedding
from abcboard_worker.distances.base import BatchDistance, raise_unless_failed
from abcboard_worker.models.conversion import OutputError
from abcboard_worker.models.outputs import Batch
from abcboard_worker.numerics import get_power_of_two_scale


class PointCloud:
    """Maps rows to points, centered on the data's median and divided by a power-of-two `unit`."""

    def __init__(self, spec: CloudDistance, dataset: Dataset) -> None:
        table = dataset.table
        if table is None:
            raise RunError(
                "The data must be a table, because this distance compares rows as points."
            )
        self._transform = spec.transform
        # The median is a data value or the midpoint of two, so centering keeps integer data exact.
        self._center = np.nanmedian(table, axis=0)
        sd = np.nanstd(table, axis=0)
        scale = np.where(sd > 0, sd, 1) if spec.standardize else np.ones_like(sd)
        scaled = np.nan_to_num((table - self._center) / scale)
        self.unit = get_power_of_two_scale(scaled if scaled.any() else self._center)
        self._scale = scale * self.unit
        self._range = float(np.ptp(scaled, axis=0).max()) / self.unit
        points = self._embed_tables(table[None])[0]
        self._is_complete = ~np.isnan(points).any(axis=1)
        self.observed = np.ascontiguousarray(points[self._is_complete])
        if not len(self.observed):
            raise RunError(f"The data (shape {table.shape}) has no point without missing values.")

    def _embed_tables(self, tables: Floats) -> Floats:
        """Map `tables` (B, rows, columns) to points (B, n, d)."""
        batch_size, row_count, column_count = tables.shape
        # Broadcasting along a short last axis is several times slower than along a long one.
        flattened = tables.reshape(batch_size, -1) - np.tile(self._center, row_count)
        flattened /= np.tile(self._scale, row_count)
        points: Floats = flattened.reshape(batch_size, row_count, column_count)
        match self._transform:
            case DelayEmbedding(lags=lags, stride=stride):
                end_indices = np.arange(lags, row_count, stride)
                return np.concatenate(
                    [points[:, end_indices - lag] for lag in range(lags + 1)], axis=2
                )
            case CurveMatching(weight=weight):
                times = weight * self._range * np.arange(row_count) / max(row_count, 1)
                time_axis = np.broadcast_to(times[:, None], (batch_size, row_count, 1))
                return np.concatenate([time_axis, points], axis=2)
        return points

    def transform_batch(self, batch: Batch) -> Floats:
        """Map the tables of `batch` to points (B, n, d)."""
        points = self._embed_tables(batch.table)
        if self._transform and points.shape[1] == len(self._is_complete) > len(self.observed):
            return points[:, self._is_complete]  # drop the time steps that are missing in the data
        return points


class PointCloudDistance(BatchDistance):
    """Base class of distances between finite point clouds, in units of `PointCloud.unit`."""

    scales_with_data = True
    """Whether the result of `compare_clouds` must be multiplied by `unit`."""

    def __init__(self, spec: CloudDistance, dataset: Dataset) -> None:
        super().__init__(dataset)
        self._cloud = PointCloud(spec, dataset)
        self.observed, self.unit = self._cloud.observed, self._cloud.unit

    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        distances = np.full(len(batch), np.nan)
        try:
            points = self._cloud.transform_batch(batch)
        except OutputError as error:
            raise_unless_failed(error, batch)
            return distances
        # Treat coordinates above 1e100 units as a diverged simulation; their powers can overflow.
        is_valid = np.abs(points).reshape(len(batch), -1).max(axis=1, initial=0) < 1e100
        if points.shape[1] and is_valid.any():
            unit = self.unit if self.scales_with_data else 1
            clouds = np.ascontiguousarray(points if is_valid.all() else points[is_valid])
            distances[is_valid] = unit * self.compare_clouds(clouds, threshold / unit)
        return distances

    @abstractmethod
    def compare_clouds(self, clouds: Floats, threshold: float) -> Floats:
        """Compute the (B,) distances from `clouds` (B, n, d) to `observed` (m, d).

        The contract of `BatchDistance.compute_distances` applies.
        """
