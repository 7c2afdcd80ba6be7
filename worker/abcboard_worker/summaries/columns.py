"""Column-wise transforms that make simulated outputs fit for regression."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from abcboard_core.arrays import Floats, Ints
from abcboard_core.weighted import compute_weighted_sd, resample_indices

_LINEAR_RANGE = 4.0
_NORMAL_80_PERCENT_WIDTH = 2.563
_RANK_TOLERANCE = 1e-7
_MAX_FIT_SIZE = 1000
_POWERS = (1, 0.5, 0)


def compress_tails(scores: Floats) -> Floats:
    """Keep `scores` within +-_LINEAR_RANGE, and continue logarithmically. It is invertible."""
    clipped = np.clip(scores, -_LINEAR_RANGE, _LINEAR_RANGE)
    is_outside = clipped != scores
    excess = np.minimum(np.abs(scores[is_outside]) - _LINEAR_RANGE, 1e300)
    clipped[is_outside] += np.copysign(np.log1p(excess), clipped[is_outside])
    return clipped


@dataclass(frozen=True)
class ColumnScaler:
    """A Box-Cox power, a robust standardization and `compress_tails`, for each of D columns."""

    powers: Floats
    """1, 0.5, or 0 for the logarithm."""
    shifts: Floats
    centers: Floats
    scales: Floats

    def apply(self, values: Floats) -> Floats:
        transformed = _apply_powers(values, self.powers, self.shifts)
        return compress_tails((transformed - self.centers) / self.scales)


def _apply_powers(values: Floats, powers: Floats, shifts: Floats) -> Floats:
    result = values + shifts
    for power, function in ((0.5, np.sqrt), (0, np.log)):
        if (is_selected := powers == power).any():
            result[:, is_selected] = function(np.maximum(result[:, is_selected], 1e-300))
    return result


def fit_column_scaler(
    values: Floats, observed: Floats, inputs: Floats, weights: Floats
) -> ColumnScaler:
    """Fit a scaler to `values` (n, D) with `weights` (n,).

    A column that is non-negative, in `observed` (D,) too, gets the power with the highest Gaussian
    likelihood in a linear regression on `inputs` (n, k) (Box and Cox 1964).
    """
    minimum = np.minimum(values.min(axis=0), observed)
    smallest_positive = np.where(values > 0, values, np.inf).min(axis=0)
    shifts = np.where((minimum == 0) & np.isfinite(smallest_positive), smallest_positive / 2, 0)
    is_positive = minimum + shifts > 0
    rows = resample_indices(weights, min(_MAX_FIT_SIZE, 4 * len(values)))
    values, design = values[rows], np.column_stack([np.ones(len(rows)), inputs[rows]])
    projection = np.linalg.pinv(design)
    mean_logs = np.log(np.where(is_positive, values + shifts, 1)).mean(axis=0)
    candidates, log_likelihoods = [], []
    for power in _POWERS:
        powers = np.where(is_positive, power, 1.0)
        transformed = _apply_powers(values, powers, shifts)
        centers, scales = _fit_robust_scale(transformed)
        scores = compress_tails((transformed - centers) / scales)
        sds = (scores - design @ (projection @ scores)).std(axis=0)
        log_jacobians = (powers - 1) * mean_logs + np.log(np.where(powers > 0, powers, 1) / scales)
        log_jacobians -= np.maximum(np.abs(scores) - _LINEAR_RANGE, 0).mean(axis=0)
        candidates.append((powers, centers, scales))
        log_likelihoods.append(log_jacobians - np.log(sds + 1e-12))
    choices = np.argmax(log_likelihoods, axis=0) * (np.ptp(values, axis=0) > 0)
    powers, centers, scales = np.choose(choices, candidates)
    return ColumnScaler(powers, shifts, centers, scales)


def _fit_robust_scale(values: Floats) -> tuple[Floats, Floats]:
    """Return the median and a positive, outlier-resistant sd of each column of `values` (n, D)."""
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
    scales = [
        (high - low) / _NORMAL_80_PERCENT_WIDTH,
        compute_weighted_sd(values, np.ones(len(values))),
    ]
    return median, np.select([scale > 1e-13 * np.abs(median) for scale in scales], scales, 1.0)


def find_independent_columns(values: Floats) -> Ints:
    """Return the columns of (n, D) that are not constant or an affine function of the others."""
    median = np.median(values, axis=0)
    (varying,) = np.nonzero(np.ptp(values, axis=0) > 1e-12 * np.abs(median))
    if not varying.size:
        return varying
    centers, scales = _fit_robust_scale(values[:, varying])
    design = np.column_stack([np.ones(len(values)), (values[:, varying] - centers) / scales])
    # Scaling a row keeps every linear relation, and keeps outliers from hiding the other rows.
    design /= np.abs(design).max(axis=1, keepdims=True)
    intercept = design[:, :1] / np.linalg.norm(design[:, 0])
    design = design[:, 1:] - intercept @ (intercept.T @ design[:, 1:])
    factor, order = qr(design, mode="r", pivoting=True)
    pivots = np.abs(factor.diagonal())
    return np.sort(varying[order[: (pivots > _RANK_TOLERANCE * pivots[0]).sum()]])
