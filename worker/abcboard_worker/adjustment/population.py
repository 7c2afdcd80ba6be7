"""Adjusts a population's parameters, and keeps the adjustments that pass the held-out checks."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Bools, Floats, Ints
from abcboard_core.spec.priors import FreePrior
from abcboard_core.weighted import compute_weighted_quantile, compute_weighted_sd, resample_indices
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from abcboard_worker.adjustment.holdout import (
    QUANTILE_LEVELS,
    HoldoutResult,
    compute_crps,
    compute_ranks,
    evaluate_holdout,
    find_neighbors,
    predict_held_out_quantiles,
)
from abcboard_worker.adjustment.regression import (
    LocationScaleFit,
    Ridge,
    fit_location_scale,
    scale_features,
)
from abcboard_worker.adjustment.transforms import ParameterTransform
from abcboard_worker.adjustment.typicality import check_typicality

_MIN_MAHALANOBIS_TAIL_WEIGHT = 0.002
_MAX_OUT_OF_BOUNDS_WEIGHT = 0.01
_MAX_SCORED_COUNT = 5000


@dataclass(frozen=True)
class _ParameterAdjustment:
    fit: LocationScaleFit
    values: Floats
    """(n,), adjusted"""
    is_in_bounds: Bools
    """(n,)"""
    offsets: Floats
    """(scored rows,): held-out predictions minus the data's, in sds of the regression's target"""
    raw_scores: Floats
    """(scored rows,)"""
    adjusted_scores: Floats
    """(scored rows,)"""


def adjust_population(
    priors: dict[str, FreePrior], values: Floats, differences: Floats, weights: Floats
) -> Floats:
    """Adjust values (n, k), given feature differences (n, L) and weights (n,) that sum to 1.

    `priors` is in the order of the columns. A parameter that fails the held-out checks keeps its
    raw values. Raises AdjustmentNotApplicableError if all fail, or if the data is untypical.
    """
    features = scale_features(differences, weights)
    ridge = Ridge(features, weights)
    if ridge.compute_tail_weight() < _MIN_MAHALANOBIS_TAIL_WEIGHT:
        raise AdjustmentNotApplicableError(
            "The data lies outside the accepted simulations, so a regression would have to "
            "extrapolate. The model may not fit, or the run may need more simulations."
        )
    rows = np.arange(0, len(weights), -(-len(weights) // _MAX_SCORED_COUNT))
    adjustments = [
        _adjust_parameter(ridge, prior, column, rows)
        for prior, column in zip(priors.values(), values.T, strict=True)
    ]
    check_typicality(list(priors), [item.fit for item in adjustments], features, values, weights)
    row_weights = weights[rows] / weights[rows].sum()
    neighbors = find_neighbors(np.column_stack([item.offsets for item in adjustments]), row_weights)
    adjusted, is_valid, failures = values.copy(), np.ones(len(weights), bool), []
    for index, (name, item) in enumerate(zip(priors, adjustments, strict=True)):
        ranks = compute_ranks(item.fit.residuals, weights)[rows]
        result = evaluate_holdout(
            item.raw_scores, item.adjusted_scores, ranks, row_weights, neighbors
        )
        if result.improves_score and result.is_calibrated:
            adjusted[:, index] = item.values
            is_valid &= item.is_in_bounds
        else:
            failures.append((name, result))
    if len(failures) == len(priors):
        raise AdjustmentNotApplicableError(_format_failures(failures))
    return replace_invalid_rows(adjusted, weights, is_valid)


def replace_invalid_rows(values: Floats, weights: Floats, is_valid: Bools) -> Floats:
    """Replace the invalid rows of values (n, k) by a weighted resample of the valid ones."""
    replaced = values.copy()
    if invalid_count := int((~is_valid).sum()):
        replaced[~is_valid] = values[is_valid][resample_indices(weights[is_valid], invalid_count)]
    return replaced


def _adjust_parameter(
    ridge: Ridge, prior: FreePrior, values: Floats, rows: Ints
) -> _ParameterAdjustment:
    """Regress with and without the map to an unbounded scale; return the better by CRPS."""
    weights, (low, high) = ridge.weights, prior.bounds
    plain, unbounded = ParameterTransform(prior.log_scale), ParameterTransform.make_unbounded(prior)
    truths = plain.forward(values)
    raw_scores = compute_crps(
        compute_weighted_quantile(truths, weights, QUANTILE_LEVELS), truths[rows]
    )
    # Like the engine's proposals, adjusted values exclude the bounds themselves.
    interior = np.nextafter(low, high), np.nextafter(high, low)
    candidates = []
    for transform in dict.fromkeys([unbounded, plain]):
        target = transform.forward(values)
        fit = fit_location_scale(ridge, target)
        adjusted = transform.inverse(fit.adjusted_points)
        is_in_bounds = (low < adjusted) & (adjusted < high) | (transform == unbounded)
        if weights @ ~is_in_bounds > _MAX_OUT_OF_BOUNDS_WEIGHT:
            continue
        quantiles = transform.inverse(predict_held_out_quantiles(fit, weights, rows))
        scores = compute_crps(plain.forward(np.clip(quantiles, *interior)), truths[rows])
        offsets = (fit.held_out_means[rows] - fit.data_mean) / (
            compute_weighted_sd(target, weights) or 1
        )
        adjusted = np.clip(adjusted, *interior)
        candidates.append(
            _ParameterAdjustment(fit, adjusted, is_in_bounds, offsets, raw_scores, scores)
        )
    return min(candidates, key=lambda candidate: weights[rows] @ candidate.adjusted_scores)


def _format_failures(failures: list[tuple[str, HoldoutResult]]) -> str:
    for name, result in failures:
        if result.improves_score:
            return (
                "The adjustment is not calibrated on held-out simulations near the data: for "
                f"{name}, its 90% intervals contain {result.coverage:.0%} of the true values, and "
                f"their mean rank is {result.mean_rank:.2f} (expected 0.50)."
            )
    return (
        "On held-out simulations, the adjustment scores no better than the raw posterior, beyond "
        "a margin for error. The threshold may already be small enough."
    )
