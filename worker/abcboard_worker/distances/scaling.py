"""Scales the residuals of a vector distance by their median absolute deviation."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_worker.numerics import compute_norms

_RELATIVE_ROUNDING = 1e-12


@dataclass(frozen=True)
class MadScaler:
    """The stateful part of a distance. It needs no model, so a scheme can apply it."""

    p: float
    is_adaptive: bool
    """Whether the state is fitted in every generation, or only to the first simulations."""

    def fit_state(self, features: Floats) -> Floats:
        """Compute the (L,) median absolute deviations of the residuals (B, L) (Prangle 2017).

        Where most of a column is one value, as with rare counts, the mean deviation is used. A
        constant column is scaled by its difference from the data, or by 1, so that a mismatch
        always counts.
        """
        center = np.median(features, axis=0)
        deviations = np.abs(features - center)
        tolerance = _RELATIVE_ROUNDING * np.abs(center)
        scales = [np.median(deviations, axis=0), deviations.mean(axis=0), np.abs(center)]
        return np.asarray(np.select([scale > tolerance for scale in scales], scales, 1.0))

    def compute_distances(self, features: Floats, state: Floats | None) -> Floats:
        """Compute the (B,) norms of the residuals (B, L), divided by `state` if there is one."""
        return compute_norms(features if state is None else features / state, self.p)
