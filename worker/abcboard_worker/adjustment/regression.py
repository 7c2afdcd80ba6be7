"""Weighted ridge regression of a parameter's conditional mean and sd on the features."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.weighted import compute_ess, compute_weighted_quantile, compute_weighted_sd

_PENALTIES = np.logspace(-7, 3, 21)  # relative to a feature's variance
_MAX_FEATURE_COUNT = 120
_POWER_ITERATION_COUNT = 2
_LINEAR_RANGE = 2  # in robust sds; asinh compresses the excess, which limits outliers' leverage
_VARIANCE_FLOOR = 1e-3  # times the mean squared residual; bounds the log of a residual near 0


def scale_features(differences: Floats, weights: Floats) -> Floats:
    """Scale differences (n, L) to features (n, F) that are 0 at the data.

    F is at most _MAX_FEATURE_COUNT and a quarter of the effective sample size.
    """
    # A count feature often equals the data's in most particles, so its median difference is 0.
    scale = compute_weighted_quantile(np.abs(differences), weights, 0.9) / 1.645
    scale = np.where(scale > 0, scale, np.abs(differences).max(axis=0))
    is_variable = (np.ptp(differences, axis=0) > 1e-9 * scale) & (scale > 0)
    scaled = differences[:, is_variable] / scale[is_variable]
    clipped = np.clip(scaled, -_LINEAR_RANGE, _LINEAR_RANGE)
    features = clipped + _LINEAR_RANGE * np.arcsinh((scaled - clipped) / _LINEAR_RANGE)
    max_count = min(_MAX_FEATURE_COUNT, int(compute_ess(weights) / 4))
    if features.shape[1] <= max_count:
        return np.asarray(features)
    # The fork server imports this module, and most adjustments never need scikit-learn.
    from sklearn.utils.extmath import randomized_svd

    centered = np.sqrt(weights)[:, None] * (features - weights @ features)
    _, _, components = randomized_svd(
        centered, max_count, n_iter=_POWER_ITERATION_COUNT, random_state=0
    )
    return np.asarray(features @ components.T)


class Ridge:
    """Regressions on features (n, F) that are 0 at the data, with weights (n,) that sum to 1."""

    def __init__(self, features: Floats, weights: Floats) -> None:
        self.weights = weights
        center = weights @ features
        centered = features - center
        variances, directions = np.linalg.eigh((centered.T * weights) @ centered)
        self._variances = np.maximum(variances, 0)
        self._scores, self._data_scores = centered @ directions, -center @ directions
        self._precisions = 1 / (self._variances[:, None] + _PENALTIES)  # (F, penalties)
        self._leverages = weights[:, None] * (1 + self._scores**2 @ self._precisions)

    def fit(self, target: Floats) -> tuple[float, Floats]:
        """Return the prediction at the data and the leave-one-out predictions (n,) of target (n,).

        The penalty is the one with the least leave-one-out squared error.
        """
        mean = self.weights @ target
        slopes = ((self.weights * (target - mean)) @ self._scores)[:, None] * self._precisions
        residuals = (target - mean)[:, None] - self._scores @ slopes
        residuals /= np.maximum(1 - self._leverages, 1e-6)
        best = np.argmin(self.weights @ residuals**2)
        return float(mean + self._data_scores @ slopes[:, best]), target - residuals[:, best]

    def compute_tail_weight(self) -> float:
        """The weight of the particles whose leave-one-out Mahalanobis distance is >= the data's."""
        precisions = 1 / (self._variances + 1e-4)
        in_sample = self._scores**2 @ precisions
        held_out = in_sample / np.maximum(1 - self.weights * (1 + in_sample), 1e-6)
        return float(self.weights @ (held_out >= self._data_scores**2 @ precisions))


@dataclass(frozen=True)
class LocationScaleFit:
    """The model target = mean(features) + sd(features) * residual."""

    data_mean: float
    data_sd: float
    held_out_means: Floats
    """(n,), each predicted from the other particles"""
    held_out_sds: Floats
    """(n,)"""
    residuals: Floats
    """(n,), standardized by the held-out means and sds"""

    @property
    def adjusted_points(self) -> Floats:
        """(n,): a weighted sample of the target's conditional distribution at the data."""
        return self.data_mean + self.data_sd * self.residuals


def fit_location_scale(ridge: Ridge, target: Floats) -> LocationScaleFit:
    """Regress target (n,), then its log squared residuals (Blum and François 2010)."""
    # In units of the target's sd, squares neither overflow nor underflow.
    unit = float(compute_weighted_sd(target, ridge.weights)) or 1.0
    data_mean, means = ridge.fit(target / unit)
    errors = target / unit - means
    floor = _VARIANCE_FLOOR * (ridge.weights @ errors**2) + 1e-30
    data_log_sd, log_sds = ridge.fit(np.log(errors**2 + floor) / 2)
    data_sd, sds = np.exp(np.clip(data_log_sd, log_sds.min(), log_sds.max())), np.exp(log_sds)
    return LocationScaleFit(
        unit * data_mean, unit * float(data_sd), unit * means, unit * sds, errors / sds
    )
