"""The features of a simulation on which the parameters are regressed."""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations, groupby

import numpy as np
from scipy.special import ndtr

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import (
    CloudDistance,
    CurveMatching,
    CustomDistance,
    Distance,
    EuclideanDistance,
    SumDistance,
    SummaryDistance,
    is_on_summary,
)
from abcboard_worker.distances.clouds import PointCloud
from abcboard_worker.distances.vector import NormDistance
from abcboard_worker.distances.weighted_sum import select_batch_columns
from abcboard_worker.models.outputs import Batch, reshape_observed
from abcboard_worker.models.simulator import Simulator
from abcboard_worker.numerics import compute_sorted_projections

_MAX_PAIRED_DIMENSION = 8  # above this, pairwise diagonals would give too many features
_MIN_BIN_COUNT, _MAX_BIN_COUNT = 4, 20  # per projection
_TOTAL_BIN_COUNT = 60


@lru_cache(maxsize=64)
def _make_bin_matrix(point_count: int, bin_count: int) -> Floats:
    """(point_count, bin_count): averages a sorted sample over bins that narrow in the tails."""
    max_z = 0.6 * np.sqrt(bin_count)
    levels = np.concatenate([[0], ndtr(np.linspace(-max_z, max_z, bin_count - 1)), [1]])
    edges = point_count * levels
    overlaps = np.diff(np.clip(edges - np.arange(point_count)[:, None], 0, 1), axis=1)
    return np.asarray(overlaps / np.diff(edges))


def compute_cloud_features(clouds: Floats, sd: Floats) -> Floats:
    """(B, F) from (B, n, d): moments, and quantiles along the axes and their diagonals."""
    cloud_count, point_count, dimension = clouds.shape
    axes = np.eye(dimension)
    pairs = list(combinations(range(dimension), 2)) if dimension <= _MAX_PAIRED_DIMENSION else []
    diagonals = [axes[a] + sign * axes[b] for a, b in pairs for sign in (1, -1)]
    projections = compute_sorted_projections(clouds, np.array([*axes, *diagonals]) / sd)
    bin_count = np.clip(_TOTAL_BIN_COUNT // projections.shape[1], _MIN_BIN_COUNT, _MAX_BIN_COUNT)
    quantiles = projections @ _make_bin_matrix(point_count, int(bin_count))
    means, sds = projections[:, :dimension].mean(axis=2), projections.std(axis=2)
    return np.hstack([means, np.log(sds + 1e-12), quantiles.reshape(cloud_count, -1)])


def compute_feature_differences(
    distance: Distance,
    outputs: list[Arrays],
    observed: Arrays,
    load_simulator: Callable[[], Simulator | None],
) -> Floats:
    """(particles, F): each simulation's features minus the data's.

    The features depend on whether the distance treats the data as a sample, summary or series.
    `load_simulator` is called only if the distance may use the model's summary().
    """
    dataset = Dataset.from_object(observed)
    batches = []
    for _, group in groupby(outputs, lambda output: [array.shape for array in output.values()]):
        members = list(group)
        arrays = {name: np.array([output[name] for output in members]) for name in members[0]}
        batches.append(Batch(arrays, dataset))
    observed_batch = Batch({name: array[None] for name, array in observed.items()}, dataset)
    has_observed_size = len(batches) == 1 and batches[0].size == observed_batch.size

    is_series = isinstance(distance, CloudDistance) and isinstance(
        distance.transform, CurveMatching
    )
    is_sample = isinstance(distance, CloudDistance) and not is_series
    on_summary = is_on_summary(distance)
    simulator = load_simulator() if on_summary or isinstance(distance, CustomDistance) else None
    if on_summary or (simulator is not None and simulator.has_summary):
        compute_differences = NormDistance(
            SummaryDistance(missing="ignore"), dataset, simulator
        ).compute_residuals
    elif dataset.table is None or (has_observed_size and not is_sample):
        compute_differences = NormDistance(
            EuclideanDistance(missing="ignore"), dataset
        ).compute_residuals
    else:
        cloud = PointCloud(
            distance if isinstance(distance, CloudDistance) else CloudDistance(), dataset
        )
        sd = cloud.observed.std(axis=0)
        sd[sd == 0] = 1
        observed_features = compute_cloud_features(cloud.observed[None], sd)

        def compute_differences(batch: Batch) -> Floats:
            return compute_cloud_features(cloud.transform_batch(batch), sd) - observed_features

    return np.vstack([compute_differences(batch) for batch in batches])


def compute_sum_differences(
    distance: SumDistance, outputs: list[Arrays], simulator: Simulator
) -> Floats:
    """(particles, F): the feature differences of each term on its own columns, side by side."""
    batches = [
        Batch({name: array[None] for name, array in output.items()}, simulator.dataset)
        for output in outputs
    ]
    differences = []
    for term in distance.terms:
        dataset = simulator.dataset.select_columns(term.columns)
        selected = [select_batch_columns(batch, dataset)[0] for batch in batches]
        observed = reshape_observed(dataset, selected[0])
        load_simulator = (lambda: None) if term.columns else (lambda: simulator)
        differences.append(
            compute_feature_differences(term.distance, selected, observed, load_simulator)
        )
    return np.hstack(differences)
