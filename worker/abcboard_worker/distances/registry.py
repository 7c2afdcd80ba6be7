"""The distances, by the `kind` of their spec."""

from collections.abc import Callable
from typing import Any

import numpy as np

from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError, RunError
from abcboard_core.spec import distances as distance_specs
from abcboard_worker.distances.base import BatchDistance
from abcboard_worker.distances.custom import UserDistance
from abcboard_worker.distances.kernels import EnergyKernelDistance, GaussianKernelDistance
from abcboard_worker.distances.learned import SummaryLearningDistance
from abcboard_worker.distances.likelihood import build_likelihood
from abcboard_worker.distances.scaling import MadScaler
from abcboard_worker.distances.sliced import SlicedDistance
from abcboard_worker.distances.vector import NormDistance
from abcboard_worker.distances.wasserstein import ExactDistance
from abcboard_worker.distances.weighted_sum import SumScaler, WeightedSumDistance
from abcboard_worker.models.outputs import flatten_observed
from abcboard_worker.models.simulator import Simulator

DistanceBuilder = Callable[[Any, Dataset, Simulator, int], BatchDistance]
"""Takes the distance's spec, the data that it compares, the simulator, and the run's seed."""


def _build_norm(
    spec: distance_specs.VectorDistance, dataset: Dataset, simulator: Simulator, seed: int
) -> BatchDistance:
    # The model's summary() takes every column.
    return NormDistance(spec, dataset, simulator if dataset is simulator.dataset else None)


def _build_wasserstein(
    spec: distance_specs.WassersteinDistance, dataset: Dataset, simulator: Simulator, seed: int
) -> BatchDistance:
    if spec.transform is None and dataset.table is not None and dataset.table.shape[1] == 1:
        return SlicedDistance(spec, dataset, spec.p, 1, seed)  # exact in one dimension
    return ExactDistance(spec, dataset)


def _build_sum(
    spec: distance_specs.SumDistance, dataset: Dataset, simulator: Simulator, seed: int
) -> BatchDistance:
    try:
        datasets = [dataset.select_columns(term.columns) for term in spec.terms]
    except InputError as error:
        raise RunError(f"distance: {error}") from None
    terms = [
        build_distance(term.distance, simulator, seed, selected)
        for term, selected in zip(spec.terms, datasets, strict=True)
    ]
    return WeightedSumDistance(spec, dataset, terms)


DISTANCES: dict[str, DistanceBuilder] = {
    "euclidean": _build_norm,
    "summary": _build_norm,
    "adaptive_euclidean": _build_norm,
    "learned": lambda spec, dataset, simulator, seed: SummaryLearningDistance(spec, simulator),
    "wasserstein": _build_wasserstein,
    "sliced_wasserstein": lambda spec, dataset, simulator, seed: SlicedDistance(
        spec, dataset, spec.p, spec.projections, seed
    ),
    "energy": lambda spec, dataset, simulator, seed: EnergyKernelDistance(spec, dataset),
    "mmd": lambda spec, dataset, simulator, seed: GaussianKernelDistance(spec, dataset),
    "custom": lambda spec, dataset, simulator, seed: UserDistance(simulator),
    "sum": _build_sum,
    "likelihood": lambda spec, dataset, simulator, seed: build_likelihood(spec, simulator),
}


def build_distance(
    spec: distance_specs.Distance, simulator: Simulator, seed: int, dataset: Dataset | None = None
) -> BatchDistance:
    """Build the distance to the simulator's data, or to `dataset`, a selection of its columns.

    `seed` fixes the directions of a sliced distance.
    """
    dataset = dataset or simulator.dataset
    if missing := getattr(spec, "missing", None):
        observed = flatten_observed(dataset)
        if np.isinf(observed).any():
            raise RunError("The data contains an infinite value, so every distance is infinite.")
        if missing == "error" and (missing_count := np.isnan(observed).sum()):
            raise RunError(
                f"The data has {missing_count} empty cells. To exclude them, set "
                '"missing": "ignore" in the distance.'
            )
    return DISTANCES[spec.kind](spec, dataset, simulator, seed)


def build_scaler(spec: distance_specs.Distance) -> MadScaler | None:
    """Build the stateful part of the distance, if it has one."""
    if isinstance(spec, distance_specs.SumDistance) and spec.scale != "none":
        return SumScaler.from_spec(spec)
    if isinstance(spec, distance_specs.VectorDistance) and spec.scale == "mad":
        return MadScaler(spec.p, distance_specs.is_adaptive(spec))
    return None
