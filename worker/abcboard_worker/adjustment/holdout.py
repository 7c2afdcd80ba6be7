"""Scores an adjustment on held-out simulations, each of which is treated as the data."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.weighted import compute_ess, compute_weighted_quantile, compute_weighted_sd
from abcboard_worker.adjustment.regression import LocationScaleFit

QUANTILE_LEVELS = (np.arange(50) + 0.5) / 50
_NEIGHBOR_WEIGHT = 0.25
_MIN_SCORE_GAIN = 0.05
_STANDARD_ERROR_COUNT = 2
_INTERVAL_LEVEL = 0.9
_CALIBRATION_TOLERANCE = 0.05


def compute_crps(quantiles: Floats, truths: Floats) -> Floats:
    """The continuous ranked probability scores (n,) of truths (n,); lower is better.

    `quantiles` (n, Q) or (Q,) are the forecasts at QUANTILE_LEVELS. The score is twice the mean
    pinball loss.
    """
    errors = truths[:, None] - quantiles
    return np.asarray(2 * (errors * (QUANTILE_LEVELS - (errors < 0))).mean(axis=1))


def predict_held_out_quantiles(fit: LocationScaleFit, weights: Floats, rows: Ints) -> Floats:
    """(rows, Q): the adjusted posterior of each simulation in `rows`, at QUANTILE_LEVELS."""
    residual_quantiles = compute_weighted_quantile(fit.residuals, weights, QUANTILE_LEVELS)
    return fit.held_out_means[rows, None] + fit.held_out_sds[rows, None] * residual_quantiles


def compute_ranks(values: Floats, weights: Floats) -> Floats:
    """(n,): the weight below each of values (n,), plus half the weight that equals it."""
    _, inverse = np.unique(values, return_inverse=True)
    tied_weights = np.bincount(inverse, weights)
    return np.asarray((np.cumsum(tied_weights) - tied_weights / 2)[inverse])


def find_neighbors(offsets: Floats, weights: Floats) -> Ints:
    """Indices of the _NEIGHBOR_WEIGHT of the simulations that are nearest to the data.

    `offsets` (n, k) are the predicted parameters of the simulations minus those of the data, in
    sds of the parameters. The metric is Mahalanobis.
    """
    centered = offsets - weights @ offsets
    covariance = (centered.T * weights) @ centered + 0.01 * np.eye(offsets.shape[1])
    distances = (offsets * np.linalg.solve(covariance, offsets.T).T).sum(axis=1)
    return np.flatnonzero(
        distances <= compute_weighted_quantile(distances, weights, _NEIGHBOR_WEIGHT)
    )


@dataclass(frozen=True)
class HoldoutResult:
    """One parameter's held-out statistics. A gain is 1 - adjusted CRPS / raw CRPS."""

    gain: float
    gain_standard_error: float
    neighbor_gain: float
    neighbor_ess: float
    mean_rank: float
    """Of the true value in the adjusted posterior, over the neighbors; 0.5 if calibrated."""
    coverage: float
    """Of the central _INTERVAL_LEVEL interval, over the neighbors."""

    @property
    def improves_score(self) -> bool:
        min_gain = max(_MIN_SCORE_GAIN, _STANDARD_ERROR_COUNT * self.gain_standard_error)
        return self.gain > min_gain and self.neighbor_gain > 0

    @property
    def is_calibrated(self) -> bool:
        margin = _STANDARD_ERROR_COUNT / np.sqrt(self.neighbor_ess)
        # The larger the gain, the larger the bias at which raw would be the better posterior.
        rank_tolerance = max(_CALIBRATION_TOLERANCE, self.neighbor_gain / 4) + margin / np.sqrt(12)
        coverage_sd = np.sqrt(_INTERVAL_LEVEL * (1 - _INTERVAL_LEVEL))
        min_coverage = _INTERVAL_LEVEL - _CALIBRATION_TOLERANCE - margin * coverage_sd
        return bool(abs(self.mean_rank - 0.5) <= rank_tolerance and self.coverage >= min_coverage)


def evaluate_holdout(
    raw_scores: Floats, adjusted_scores: Floats, ranks: Floats, weights: Floats, neighbors: Ints
) -> HoldoutResult:
    """Summarize the held-out scores (n,) and ranks (n,), overall and over the `neighbors`."""
    gains = (raw_scores - adjusted_scores) / (weights @ raw_scores or 1)
    gain_error = compute_weighted_sd(gains, weights) / np.sqrt(compute_ess(weights))
    local_weights = weights[neighbors] / weights[neighbors].sum()
    local_raw_score = local_weights @ raw_scores[neighbors]
    local_difference = local_raw_score - local_weights @ adjusted_scores[neighbors]
    return HoldoutResult(
        gain=float(weights @ gains),
        gain_standard_error=float(gain_error),
        neighbor_gain=float(local_difference / (local_raw_score or 1)),
        neighbor_ess=compute_ess(local_weights),
        mean_rank=float(local_weights @ ranks[neighbors]),
        coverage=float(local_weights @ (np.abs(ranks[neighbors] - 0.5) <= _INTERVAL_LEVEL / 2)),
    )
