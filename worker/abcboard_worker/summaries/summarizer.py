"""Learned summaries: predictions of the parameters (Fearnhead and Prangle 2012)."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.weighted import compute_weighted_mean, compute_weighted_sd
from abcboard_worker.summaries.columns import ColumnScaler, compress_tails, fit_column_scaler
from abcboard_worker.summaries.features import FeatureLayout
from abcboard_worker.summaries.regression import (
    StackedRegression,
    compute_explained_fraction,
    fit_stacked_regression,
)
from abcboard_worker.summaries.ridge import fit_ridge, fit_whitening

_MAX_TRAINING_SIZE, _MAX_ROUGH_TRAINING_SIZE = 8000, 2000
_MAX_PRODUCT_DIMENSION = 6
# Gaussian errors whose variance is known leave two thirds of their squares' variance unexplained.
# A larger explained fraction therefore shows separate modes, which cancel in a predicted mean.
_MIN_MODE_FRACTION = 1 / 3


@dataclass(frozen=True)
class Summarizer:
    """Maps features to summaries, in units of their held-out errors."""

    columns: Ints
    """The features that it uses."""
    scaler: ColumnScaler
    regressions: list[StackedRegression]
    """For the parameters, and for their products where those show several modes."""
    projections: list[Floats]
    """Each maps a regression's predictions to its summaries."""

    def standardize(self, features: Floats) -> Floats:
        return self.scaler.apply(features[:, self.columns])

    def compute_summaries(self, standardized: Floats) -> Floats:
        """Compute the (n, S) summaries from the result of `standardize`."""
        pairs = zip(self.regressions, self.projections, strict=True)
        return np.hstack([each.predict(standardized) @ projection for each, projection in pairs])


@dataclass(frozen=True)
class SummaryFit:
    summarizer: Summarizer
    summaries: Floats
    """(n, S): those of each simulation, from regressions that were not fitted to it."""
    observed: Floats
    """(S,)"""
    to_parameters: Floats
    """(k, k): maps a difference in the first k summaries to one in the parameters."""


def select_feature_groups(layout: FeatureLayout, is_exchangeable: bool) -> list[Ints]:
    """Return the columns of each group of features that summaries may depend on."""
    indices = np.arange(len(layout.observed))
    ranges = [layout.sample] if is_exchangeable else [layout.cells, layout.sample, layout.serial]
    return [indices[each] for each in ranges if len(indices[each])]


def fit_summarizer(
    features: Floats,
    layout: FeatureLayout,
    is_exchangeable: bool,
    parameters: Floats,
    weights: Floats,
    is_last: bool,
    rng: np.random.Generator,
) -> SummaryFit:
    """Learn summaries from finite `features` (n, F) of simulations at `parameters` (n, k).

    They are most accurate where `weights` (n,) are near 1. With `is_exchangeable`, they do not
    depend on the order of the rows. Unless `is_last`, only a part of the simulations is used.
    """
    selected = select_feature_groups(layout, is_exchangeable)
    columns = np.concatenate(selected)
    groups = [np.flatnonzero(np.isin(columns, each)) for each in selected]
    cell_columns = None if is_exchangeable else layout.cell_columns

    centered = parameters - compute_weighted_mean(parameters, weights)
    scales = compute_weighted_sd(parameters, weights) + 1e-300
    targets = compress_tails(centered / scales)
    scaler = fit_column_scaler(features[:, columns], layout.observed[columns], targets, weights)
    standardized = scaler.apply(features[:, columns])
    order = np.argsort(rng.standard_exponential(len(weights)) / weights)

    def fit_targets(targets: Floats, size: int) -> tuple[StackedRegression, Floats]:
        rows, other_rows = order[:size], order[size:]
        predictions = np.empty_like(targets)
        regression, predictions[rows] = fit_stacked_regression(
            standardized[rows], groups, cell_columns, targets[rows], weights[rows], rng
        )
        predictions[other_rows] = regression.predict(standardized[other_rows])
        return regression, predictions

    regression, predictions = fit_targets(
        targets, _MAX_TRAINING_SIZE if is_last else _MAX_ROUGH_TRAINING_SIZE
    )
    whitening = fit_whitening(targets - predictions, weights, shrinkage=1e-4)
    regressions, projections, parts = [regression], [whitening], [predictions @ whitening]

    products = _compute_spread_targets(targets, predictions, weights)
    regression, predictions = fit_targets(products, _MAX_ROUGH_TRAINING_SIZE)
    if (projection := _select_mode_summaries(products, predictions, weights, len(scales))).size:
        regressions.append(regression)
        projections.append(projection)
        parts.append(predictions @ projection)

    summarizer = Summarizer(columns, scaler, regressions, projections)
    observed = summarizer.compute_summaries(summarizer.standardize(layout.observed[None]))[0]
    return SummaryFit(summarizer, np.hstack(parts), observed, np.linalg.inv(whitening) * scales)


def _compute_spread_targets(targets: Floats, predictions: Floats, weights: Floats) -> Floats:
    """Return standardized targets (n, m) whose conditional mean is the conditional covariance.

    Their linear dependence on `targets` (n, k) is removed. For mirrored modes, what remains is the
    position within a mode.
    """
    products = _multiply_pairs(targets) - _multiply_pairs(predictions)
    residuals = products - fit_ridge(targets, products, weights)[0].apply(targets)
    return compress_tails(residuals / (compute_weighted_sd(residuals, weights) + 1e-300))


def _multiply_pairs(values: Floats) -> Floats:
    if values.shape[1] > _MAX_PRODUCT_DIMENSION:
        return values**2
    rows, columns = np.triu_indices(values.shape[1])
    return values[:, rows] * values[:, columns]


def _select_mode_summaries(
    products: Floats, predictions: Floats, weights: Floats, max_count: int
) -> Floats:
    """Return the (m, S) combinations of `products` (n, m) that are well predicted."""
    whitening = fit_whitening(products - predictions, weights, shrinkage=0.05)
    centered = (predictions - compute_weighted_mean(predictions, weights)) @ whitening
    projection = whitening @ np.linalg.eigh((centered.T * weights) @ centered)[1][:, -max_count:]
    explained = compute_explained_fraction(products @ projection, predictions @ projection, weights)
    return np.asarray(projection[:, explained > _MIN_MODE_FRACTION])
