"""Detects multimodal populations, which a location-scale regression cannot represent."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from abcboard_core.arrays import Floats
from abcboard_core.weighted import compute_ess, compute_weighted_sd
from abcboard_worker.proposals.mixture import fit_mixture

_MAX_POINT_COUNT = 4000
_MAX_COMPONENT_COUNT = 8
_MIN_MODE_WEIGHT = 0.01
_MODE_DENSITY_RATIO = 0.1


def has_separate_modes(points: Floats, weights: Floats) -> bool:
    """Whether a Gaussian mixture fitted to points (n, k) has disconnected components.

    Two components are connected if the density on the segment between their means stays above
    _MODE_DENSITY_RATIO times the lower of the densities at the means.
    """
    step = -(-len(points) // _MAX_POINT_COUNT)
    points, weights = points[::step], weights[::step] / weights[::step].sum()
    scores = (points - weights @ points) / (compute_weighted_sd(points, weights) + 1e-300)
    ess, rng = compute_ess(weights), np.random.default_rng(0)
    mixture = fit_mixture(scores, weights, ess, _MAX_COMPONENT_COUNT, rng)
    means = mixture.means[mixture.weights >= _MIN_MODE_WEIGHT]
    fractions = np.linspace(0, 1, 25)[:, None]
    segments = means[:, None, None] * (1 - fractions) + means[None, :, None] * fractions
    log_density = mixture.compute_log_density(segments.reshape(-1, points.shape[1])).reshape(
        segments.shape[:3]
    )
    endpoint_log_density = np.minimum(log_density[:, :, 0], log_density[:, :, -1])
    is_connected = log_density.min(axis=2) > endpoint_log_density + np.log(_MODE_DENSITY_RATIO)
    return bool(connected_components(is_connected, directed=False)[0] > 1)
