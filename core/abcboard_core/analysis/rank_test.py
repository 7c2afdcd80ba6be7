"""A Monte Carlo test that combines many statistics into one calibrated p-value.

Row 0 of each array is the observed data, and the other rows are simulations. Every function treats
all rows alike, so P(p <= level) <= level whenever the rows are exchangeable, however many
statistics there are and however they depend on each other. This is a global rank test, with ties
between extreme ranks broken by a continuous score.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats, Ints

_TAIL_SIZE = 10
"""The number of order statistics that estimate the scale of a feature's tail."""
_ROUNDING_TOLERANCE = 1e-3
"""The relative difference from a constant feature that is attributed to rounded data."""
_MIN_SCORE_SCALE = 0.2
"""Nearly tied scores, as from discrete features, must not make a small lead look extreme."""
_FEATURES_PER_CHUNK = 2048
_MAX_MAGNITUDE = 1e150


@dataclass(frozen=True)
class RankTestResult:
    p_value: float
    significant: list[int]
    """The indices of the statistics that reach the level on their own, the most extreme first."""


def count_smaller(values: Floats) -> Ints:
    """Count the strictly smaller elements along the last axis, for each element of (..., n)."""
    order = np.argsort(values, axis=-1)
    ordered = np.take_along_axis(values, order, axis=-1)
    tie_starts = np.zeros(values.shape, dtype=np.int64)
    tie_starts[..., 1:] = np.arange(1, values.shape[-1]) * (ordered[..., 1:] > ordered[..., :-1])
    counts = np.empty_like(tie_starts)
    np.put_along_axis(counts, order, np.maximum.accumulate(tie_starts, axis=-1), axis=-1)
    return counts


def compute_tail_scores(features: Floats, two_sided: bool, min_scale: float = 0) -> Floats:
    """Score each element of (rows, k) by -log of its tail probability within its column.

    The result is (rows, k). A NaN feature is undefined and scores 0. `min_scale` is a lower bound
    on the scale of each tail.
    """
    scores = np.empty(features.shape)
    for start in range(0, features.shape[1], _FEATURES_PER_CHUNK):
        columns = slice(start, start + _FEATURES_PER_CHUNK)
        chunk = np.ascontiguousarray(features[:, columns].T).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        tails = [chunk, -chunk] if two_sided else [chunk]
        scores[:, columns] = np.max([_score_upper_tail(t, min_scale) for t in tails], axis=0).T
    return scores


def _score_upper_tail(features: Floats, min_scale: float) -> Floats:
    """Compute (k, rows) scores from (k, rows) features.

    Ranks cannot order the maxima of different features, so each maximum also gets
    log(1 + excess), where excess is its lead over the second largest value in tail scales.
    """
    is_defined = ~np.isnan(features)
    lowest = np.where(is_defined, features, _MAX_MAGNITUDE).min(axis=1, keepdims=True)
    features = np.where(is_defined, features, lowest)
    row_count = features.shape[1]
    scores = np.log(row_count / (row_count - count_smaller(features)))

    tail = np.sort(features, axis=1)[:, -_TAIL_SIZE - 2 :]
    lead = tail[:, -1] - tail[:, -2]
    magnitude = np.abs(tail[:, -2:]).max(axis=1)
    scale = np.maximum((tail[:, 1:-1] - tail[:, :1]).mean(axis=1), min_scale)
    # A discrete feature has a tail of ties, whose scale is its resolution.
    is_integer = (tail == np.round(tail)).all(axis=1)
    resolution = np.where(is_integer, 1, _ROUNDING_TOLERANCE * magnitude)
    scale = np.where(
        is_integer | (scale <= 1e-12 * magnitude), np.maximum(scale, resolution), scale
    )
    excess = np.divide(lead, scale, out=np.zeros_like(lead), where=scale > 0)
    scores[np.arange(len(features)), features.argmax(axis=1)] += np.log1p(excess)

    is_constant = tail[:, -2] - lowest[:, 0] <= 1e-12 * magnitude
    scores[is_constant & (lead < resolution)] = 0
    return np.asarray(scores, dtype=float)


def run_rank_test(statistic_scores: Sequence[Floats], level: float) -> RankTestResult:
    """Combine statistics, each (rows,) and large for a discrepant row.

    Ranking each statistic again gives all of them equal weight, whether one is the maximum of 2
    features or of 50,000.
    """
    scores = compute_tail_scores(np.column_stack(statistic_scores), False, _MIN_SCORE_SCALE)
    combined = scores.max(axis=1)
    adjusted_p_values = (combined[:, None] >= scores[0]).mean(axis=0)
    order = np.argsort(-scores[0], kind="stable")
    return RankTestResult(
        p_value=float(adjusted_p_values.min()),
        significant=[int(index) for index in order if adjusted_p_values[index] <= level],
    )
