"""Statistics in which the data may differ from simulations.

`values` is always (datasets, columns, rows): the data and the simulations, with NaN for a missing
value. A statistic that is undefined for a dataset is NaN.

An ABC posterior is wider than the exact one, so the data of a correct model is often closer to the
simulations' median than any simulation is. Statistics of residuals are therefore one-sided.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from abcboard_core.analysis.rank_test import compute_tail_scores, count_smaller
from abcboard_core.arrays import Floats, Ints

_MAX_ALL_PAIRS_COLUMNS = 24
_COLUMNS_PER_CORRELATION_MATRIX = 2048
_MIN_ROWS = 5
"""For a correlation or a statistic of differences."""


@dataclass(frozen=True)
class Statistic:
    name: str
    """Completes "the data differs from the simulations in ..."."""
    features: Floats
    """(datasets, k)"""
    columns: Ints | None = None
    """(k, 0 to 2): the columns that each feature describes. By default feature i has column i."""
    two_sided: bool = True


def _compute_mean(values: Floats) -> Floats:
    """Average over the last axis, ignoring NaN."""
    return np.asarray(np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1))


def compute_l_moments(values: Floats, max_order: int) -> Floats:
    """Compute the unbiased L-moments (max_order, ...) of samples (..., n), ignoring NaN.

    The weights of the order statistics are discrete Legendre polynomials, by their three-term
    recurrence. An order above the sample size gives NaN.
    """
    ordered = np.sort(values, axis=-1)
    sizes = (~np.isnan(ordered)).sum(axis=-1, keepdims=True)
    # Centering avoids cancellation where the values have a large offset.
    mean = _compute_mean(ordered)
    centered = np.nan_to_num(ordered - mean[..., None], copy=False)
    size = sizes.flat[0] if (sizes == sizes.flat[0]).all() else sizes
    positions = 2.0 * np.arange(values.shape[-1]) - (size - 1)
    previous, weights = np.zeros_like(positions), np.ones_like(positions)
    moments = [mean]
    for degree in range(1, max_order):
        numerator = (2 * degree - 1) * positions * weights
        numerator -= (degree - 1) * (size + degree - 1) * previous
        previous, weights = weights, numerator / (degree * np.maximum(size - degree, 1))
        moment = np.einsum("...i,...i->...", centered, weights) / sizes[..., 0]
        moments.append(np.where(sizes[..., 0] > degree, moment, np.nan))
    return np.array(moments)


def compute_centered_ranks(values: Floats) -> Floats:
    """Compute midranks along the last axis, with mean 0 and norm 1. NaN becomes 0."""
    is_missing = np.isnan(values)
    smaller, larger = (count_smaller(np.where(is_missing, np.inf, v)) for v in (values, -values))
    ranks = np.where(is_missing, 0.0, smaller - larger)
    norms = np.linalg.norm(ranks, axis=-1, keepdims=True)
    return np.asarray(ranks / np.where(norms > 0, norms, 1))


def _stack_features(name: str, features: list[Floats], two_sided: bool = True) -> Statistic:
    """Join several (datasets, columns) arrays into one statistic."""
    columns = np.tile(np.arange(features[0].shape[1]), len(features))
    return Statistic(name, np.hstack(features), columns[:, None], two_sided)


def compute_marginal_statistics(values: Floats) -> Iterator[Statistic]:
    """Describe each column's distribution, regardless of the row order."""
    location, scale, *higher = compute_l_moments(values, 6)
    yield Statistic("the mean", location)
    if values.shape[2] == 1:
        return
    yield Statistic("the spread", np.log(np.maximum(scale, np.finfo(float).tiny)))
    yield _stack_features("the shape of the distribution", [moment / scale for moment in higher])
    extremes, counts = [], []
    for signed in (values, -values):
        maxima = np.fmax.reduce(signed, axis=2)
        # The largest value that 2% of the datasets reach estimates the end of the support.
        limit = np.quantile(np.nan_to_num(maxima, nan=-np.inf), 0.98, axis=0, method="lower")
        extremes.append(maxima)
        counts.append((signed > limit[:, None]).sum(axis=2).astype(float))
    yield _stack_features("the extreme values", extremes)
    yield _stack_features("the number of values out of range", counts, two_sided=False)


def compute_dependence_statistics(values: Floats, name: str) -> Iterator[Statistic]:
    """Describe the rank correlations between columns, on Fisher's z scale."""
    _, column_count, row_count = values.shape
    if column_count < 2 or row_count < _MIN_ROWS:
        return
    ranks = compute_centered_ranks(values)
    if column_count <= _MAX_ALL_PAIRS_COLUMNS:
        # Absolute ranks detect dependence without correlation, such as a ring or a parabola.
        folded = compute_centered_ranks(np.where(np.isnan(values), np.nan, np.abs(ranks)))
        extended = np.concatenate([ranks, folded], axis=1)
        pairs = np.column_stack(np.triu_indices(2 * column_count, 1))
        pairs = pairs[pairs[:, 1] - pairs[:, 0] != column_count]
        correlations = (extended @ extended.transpose(0, 2, 1))[:, pairs[:, 0], pairs[:, 1]]
        yield Statistic(name, _to_fisher_z(correlations), pairs % column_count)
        return
    adjacent = np.einsum("dcr,dcr->dc", ranks[:, :-1], ranks[:, 1:])
    yield Statistic(name, _to_fisher_z(adjacent), np.arange(column_count - 1)[:, None] + [0, 1])
    yield Statistic(name, _to_fisher_z(np.array([_find_max_correlations(r) for r in ranks])))


def _find_max_correlations(ranks: Floats) -> Floats:
    """Find each column's largest absolute correlation (columns,) from ranks (columns, rows)."""
    maxima = []
    for start in range(0, len(ranks), _COLUMNS_PER_CORRELATION_MATRIX):
        group = ranks[start : start + _COLUMNS_PER_CORRELATION_MATRIX].astype(np.float32)
        correlations = group @ group.T.copy()
        np.fill_diagonal(correlations, 0)
        maxima.append(np.abs(correlations, out=correlations).max(axis=1))
    return np.concatenate(maxima).astype(float)


def _to_fisher_z(correlations: Floats) -> Floats:
    return np.asarray(np.arctanh(correlations.clip(-0.9999, 0.9999)))


def compute_serial_statistics(values: Floats) -> Iterator[Statistic]:
    """Describe how each row depends on the rows before it."""
    if values.shape[2] < _MIN_ROWS:
        return
    # Second differences remove a smooth trend, which leaves the noise.
    noise = np.diff(values, 2, axis=2)
    _, scale, *higher = compute_l_moments(noise, 4)
    yield Statistic("the noise level", np.log(np.maximum(scale, np.finfo(float).tiny)))
    yield _stack_features("the shape of the noise", [moment / scale for moment in higher])
    ranks, magnitudes = compute_centered_ranks(values), compute_centered_ranks(np.abs(noise))
    autocorrelations = [
        _to_fisher_z(np.einsum("dcr,dcr->dc", series[..., lag:], series[..., :-lag]))
        for series, lag in ((ranks, 1), (ranks, 2), (ranks, 4), (magnitudes, 3))
    ]
    yield _stack_features("the autocorrelation", autocorrelations)
    yield from compute_dependence_statistics(noise, "the correlation of the noise")


def compute_residual_statistics(values: Floats) -> Iterator[Statistic]:
    """Compare each value with the same row and column of the other datasets."""
    dataset_count, _, row_count = values.shape
    scores = compute_tail_scores(values.reshape(dataset_count, -1), two_sided=True)
    yield Statistic("single values", scores.reshape(values.shape).max(axis=2), two_sided=False)

    residuals = values - np.median(values, axis=0)
    scale = np.abs(residuals).mean(axis=0)
    residuals = np.nan_to_num(residuals / scale, copy=False, posinf=0, neginf=0)
    # A value that is the same in most datasets has no scale to standardize by.
    residuals *= np.quantile(np.abs(residuals), 0.9, axis=0) > 0
    yield Statistic("the size of the residuals", np.square(residuals).mean(axis=2), two_sided=False)
    if row_count < _MIN_ROWS:
        return
    centered = residuals - np.median(residuals, axis=2, keepdims=True)
    trend = np.ptp(np.cumsum(residuals - residuals.mean(axis=2, keepdims=True), axis=2), axis=2)
    yield Statistic("the trend of the residuals", trend, two_sided=False)
    # This ratio detects outliers even where the fitted noise level has grown to cover them.
    typical = np.median(np.abs(centered), axis=2)
    ratios = np.abs(centered).max(axis=2) / (typical + 0.25 * np.median(typical, axis=0))
    yield Statistic("the outliers", ratios, two_sided=False)
