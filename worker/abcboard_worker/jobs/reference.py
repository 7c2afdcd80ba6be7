"""The Wasserstein distance from a run's generations to a reference posterior."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from abcboard_core.analysis.density import to_prior_scale
from abcboard_core.analysis.draws import read_draws
from abcboard_core.analysis.jobs import ReferenceRequest, ReferenceResult
from abcboard_core.analysis.population import load_population
from abcboard_core.arrays import Floats
from abcboard_core.spec.priors import FreePrior
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.weighted import compute_weighted_sd, resample_indices
from abcboard_worker.distances.transport import compute_transport_cost
from abcboard_worker.jobs.context import JobContext

_MAX_POINT_COUNT = 1000


def run_job(request: ReferenceRequest, context: JobContext) -> ReferenceResult:
    run_directory = context.data_directory.get_run_directory(request.run)
    populations = [load_population(run_directory, t, request.model) for t in request.generations]
    names = populations[-1].names
    priors: dict[str, FreePrior] = {}
    if reference_request := request.reference:
        reference = load_population(
            context.data_directory.get_run_directory(reference_request.run),
            reference_request.t,
            reference_request.model,
        )
        columns = dict(zip(reference.names, reference.values.T, strict=True))
        weights, priors = reference.weights, reference.priors
        missing = [name for name in columns if name not in names]
    else:
        table = DatasetStore(context.data_directory.path).load_arrays(request.draws or "")
        columns, weights = read_draws(table, names)
        missing = [name for name in names if name not in columns]
    if missing or not columns:
        return ReferenceResult(distances={}, missing=missing)

    def stack_columns(values: dict[str, Floats]) -> Floats:
        return np.column_stack([to_prior_scale(values[key], priors.get(key)) for key in columns])

    reference_points = stack_columns(columns)
    sd = compute_weighted_sd(reference_points, weights)
    sd = np.where(sd > 1e-12 * np.abs(reference_points).max(axis=0), sd, 1)
    distances = {}
    for population in populations:
        particle_points = stack_columns({name: population.get_column(name) for name in columns})
        distances[population.t] = compute_wasserstein(
            particle_points / sd, population.weights, reference_points / sd, weights
        )
    return ReferenceResult(
        distances={t: value for t, value in distances.items() if math.isfinite(value)}, missing=[]
    )


def compute_wasserstein(a: Floats, a_weights: Floats, b: Floats, b_weights: Floats) -> float:
    """Compute W2 / sqrt(k) between the weighted samples `a` (n, k) and `b` (m, k).

    Each is subsampled to at most _MAX_POINT_COUNT points.
    """
    (a, a_weights), (b, b_weights) = (
        _subsample_points(a, a_weights),
        _subsample_points(b, b_weights),
    )
    cost = cdist(a, b, "sqeuclidean") / a.shape[1]
    return math.sqrt(compute_transport_cost(cost, a_weights, b_weights))


def _subsample_points(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    if len(points) <= _MAX_POINT_COUNT:
        return points, weights / weights.sum()
    # Sorting stratifies the subsample and makes it independent of the order of MCMC chains.
    order = np.argsort(points[:, 0], kind="stable")
    return points[order[resample_indices(weights[order], _MAX_POINT_COUNT)]], np.full(
        _MAX_POINT_COUNT, 1 / _MAX_POINT_COUNT
    )
