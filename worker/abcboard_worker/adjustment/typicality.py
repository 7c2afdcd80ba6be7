"""Detects data that is untypical of the accepted simulations.

Held-out simulations validate an adjustment only for data that resembles them. A distance between
series accepts simulations with less noise than the data. The regression then learns the noise level
from how far a simulation's noise points toward the data, and overestimates it at the data itself.
"""

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.weighted import compute_weighted_correlation
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from abcboard_worker.adjustment.holdout import compute_ranks
from abcboard_worker.adjustment.regression import LocationScaleFit

_MIN_NOISE_CORRELATION = 0.4  # above this, a parameter counts as a noise level
_MIN_NOISIER_WEIGHT = 0.3  # of the simulations predicted to have more noise than the data
_MIN_NOISE_TAIL_WEIGHT = 0.15  # in the other tail
_MAX_DATA_OFFSET = 0.5  # above this, _MIN_TAIL_WEIGHT applies to every parameter
_MIN_TAIL_WEIGHT = 0.05


def compute_noise_correlations(features: Floats, values: Floats, weights: Floats) -> Floats:
    """(k,): each parameter's rank correlation with its simulation's noise.

    The noise is the norm of the residual of features (n, F), regressed on values (n, k).
    """
    ranks = np.column_stack([compute_ranks(column, weights) for column in values.T])
    design, root_weights = np.column_stack([np.ones(len(ranks)), ranks]), np.sqrt(weights)[:, None]
    coefficients = np.linalg.lstsq(design * root_weights, features * root_weights)[0]
    noise_ranks = compute_ranks(((features - design @ coefficients) ** 2).sum(axis=1), weights)
    return compute_weighted_correlation(np.column_stack([ranks, noise_ranks]), weights)[-1, :-1]


def compute_data_offset(features: Floats, weights: Floats) -> float:
    """The data's squared distance from the mean of features (n, F), over their total variance."""
    center = weights @ features
    return float(center @ center / ((weights @ (features - center) ** 2).sum() or 1))


def check_typicality(
    names: list[str],
    fits: list[LocationScaleFit],
    features: Floats,
    values: Floats,
    weights: Floats,
) -> None:
    """Raise if a parameter's prediction at the data is in the tail of its held-out predictions."""
    correlations = compute_noise_correlations(features, values, weights)
    is_offset = compute_data_offset(features, weights) > _MAX_DATA_OFFSET
    for name, fit, correlation in zip(names, fits, correlations, strict=True):
        weight_below = float(weights @ (fit.held_out_means < fit.data_mean))
        is_high, tail_weight = weight_below > 0.5, min(weight_below, 1 - weight_below)
        if abs(correlation) > _MIN_NOISE_CORRELATION:
            is_noisier = is_high == (correlation > 0)
            limit = _MIN_NOISIER_WEIGHT if is_noisier else _MIN_NOISE_TAIL_WEIGHT
            note = f" {name} acts as a noise level, and its raw posterior may be biased too."
        elif is_offset:
            limit, note = _MIN_TAIL_WEIGHT, ""
        else:
            continue
        if tail_weight < limit:
            raise AdjustmentNotApplicableError(
                "The data is untypical of the accepted simulations, so they cannot validate an "
                f"adjustment: the regression predicts a {'higher' if is_high else 'lower'} {name} "
                f"for the data than for {1 - tail_weight:.0%} of them.{note}"
            )
