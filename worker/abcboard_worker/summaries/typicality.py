"""Measures whether the data is like the simulations that a regression was trained on."""

import numpy as np

from abcboard_core.arrays import Ints
from abcboard_worker.proposals.focus import Focus
from abcboard_worker.summaries.columns import fit_column_scaler
from abcboard_worker.summaries.features import FeatureLayout
from abcboard_worker.summaries.ridge import fit_whitening
from abcboard_worker.summaries.simulations import SimulationSet

_MAX_TYPICAL_COUNT, _MIN_TYPICAL_COUNT = 1000, 200


def compute_atypicality(
    simulations: SimulationSet,
    focus: Focus,
    layout: FeatureLayout,
    columns: Ints,
    rng: np.random.Generator,
) -> float:
    """Return how far out the data is, relative to the 98th percentile of simulations in `focus`.

    The larger ratio of the Mahalanobis and the Euclidean norm of the feature `columns` counts. The
    data is pooled with the simulations, so under a right model it is an outlier as rarely as they.
    """
    simulations = simulations[simulations.is_ok]
    features, observed = simulations.features[:, columns], layout.observed[columns]
    log_weights = focus.main.compute_log_density(simulations.latent) - simulations.log_proposal
    count = min(max(len(features) // 4, _MIN_TYPICAL_COUNT), _MAX_TYPICAL_COUNT)
    rows = np.argsort(log_weights + rng.gumbel(size=len(features)))[-count:]
    pooled = np.vstack([features[rows], observed])
    weights = np.ones(len(pooled))
    scores = fit_column_scaler(pooled, observed, pooled[:, :0], weights).apply(pooled)
    scores -= scores.mean(axis=0)
    has_enough_rows = len(pooled) > 3 * pooled.shape[1]
    whitened = scores @ fit_whitening(scores, weights, 1e-3 if has_enough_rows else 0.3)
    leverages = (whitened**2).mean(axis=1) * pooled.shape[1] / len(pooled)
    distances = np.sqrt(leverages / np.maximum(1 - leverages, 1e-6))  # each row is left out
    return max(
        float(each[-1] / (np.quantile(each[:-1], 0.98) + 1e-12))
        for each in (distances, np.linalg.norm(scores, axis=1))
    )
