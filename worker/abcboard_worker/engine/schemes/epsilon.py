"""The classic scheme's adaptive threshold."""

import pyabc

from abcboard_core.arrays import Floats
from abcboard_core.spec.run import EpsilonSchedule

_TIE_TOLERANCE = 1e-9


def compute_quantile_epsilon(
    schedule: EpsilonSchedule, distances: Floats, weights: Floats
) -> float:
    """Compute pyABC's weighted quantile of `distances` (n,).

    Where that equals the largest distance, pyABC's threshold would never fall again. Unless
    `schedule.keep_ties` is set, the next smaller distance is then used.
    """
    quantile = pyabc.weighted_quantile(distances, weights / weights.sum(), alpha=schedule.quantile)
    epsilon = float(quantile * (schedule.multiplier or 1))
    if schedule.keep_ties:
        return epsilon
    largest = distances.max() * (1 - _TIE_TOLERANCE)
    if epsilon >= largest and (smaller := distances[distances < largest]).size:
        return float(smaller.max())
    nearest = distances[distances <= epsilon].max(initial=-1)
    return float(nearest) if (distances == nearest).sum() > 1 else epsilon
