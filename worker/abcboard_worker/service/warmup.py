"""Calls each Numba kernel once, to compile it or load it from the cache."""

import numpy as np

import abcboard_worker.engine.fit  # noqa: F401
from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import EnergyDistance, WassersteinDistance
from abcboard_worker.distances.kernels import EnergyKernelDistance
from abcboard_worker.distances.wasserstein import ExactDistance
from abcboard_worker.models.outputs import Batch
from abcboard_worker.models.seeding import IMPORT_KEY, derive_seeds, has_secondary_advanced
from abcboard_worker.proposals.fitting import fit_proposal


def warm_up_distances() -> None:
    points = np.random.default_rng(0).normal(size=(40, 2))
    dataset, distance = Dataset.from_object(points), WassersteinDistance()
    batch = Batch({"data": points[None] + 1}, dataset)
    ExactDistance(distance, dataset).compute_distances(batch, np.inf)
    EnergyKernelDistance(EnergyDistance(), dataset).compute_distances(batch, np.inf)


def warm_up_proposals() -> None:
    has_secondary_advanced(derive_seeds(IMPORT_KEY, takes_rng=True))
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(40, 2)), np.full(40, 1 / 40)
    mixture = fit_proposal(points, weights, np.zeros(40), rng)
    mixture.compute_log_density(mixture.sample(2, rng))
    mixture.approximate_log_density(points)
