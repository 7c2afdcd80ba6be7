"""Predicts targets from an output's features, with two layers of random-feature regressions.

The first layer has a regression for each group of features. The second combines their predictions
with the size of the cells' residuals, which is what identifies a noise level. Only output weights
are fitted, so training is a few linear solves, with held-out predictions for every row.
"""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.weighted import compute_weighted_mean, compute_weighted_sd
from abcboard_worker.summaries.columns import compress_tails
from abcboard_worker.summaries.ridge import LinearMap, fit_ridge

_MAX_COMPONENT_COUNT, _MAX_UNIT_COUNT = 10, 128
_NONLINEAR_SCALE = 0.3  # so the penalty shrinks the hidden units more than the linear terms
_MIN_EXPLAINED_FRACTION = 0.3
_MAX_RESIDUAL_GROUP_COUNT = 8


@dataclass(frozen=True)
class RandomFeatureRegression:
    components: LinearMap
    """Maps the inputs to their leading principal components."""
    hidden_layer: LinearMap
    output_layer: LinearMap

    def predict(self, inputs: Floats) -> Floats:
        return self.output_layer.apply(_build_design(inputs, self.components, self.hidden_layer))


def _build_design(inputs: Floats, components: LinearMap, hidden_layer: LinearMap) -> Floats:
    scores = compress_tails(components.apply(inputs))
    rows, columns = np.triu_indices(scores.shape[1])
    nonlinear = [scores[:, rows] * scores[:, columns] / 3, np.tanh(hidden_layer.apply(scores))]
    return np.hstack([inputs, _NONLINEAR_SCALE * np.hstack(nonlinear)])


def _fit_regression(
    inputs: Floats, targets: Floats, weights: Floats, rng: np.random.Generator
) -> tuple[RandomFeatureRegression, Floats]:
    """Regress `targets` (n, m) on `inputs` (n, p). Also return the held-out predictions."""
    mean = compute_weighted_mean(inputs, weights)
    centered = (inputs - mean) * np.sqrt(weights / weights.sum())[:, None]
    variances, axes = (
        each[..., ::-1][..., :_MAX_COMPONENT_COUNT]
        for each in np.linalg.eigh(centered.T @ centered)
    )
    axes = axes / np.sqrt(np.maximum(variances, 0) + 0.05 * variances[0] + 1e-12)
    components = LinearMap(axes, -mean @ axes)
    count = axes.shape[1]
    # Each unit sees about two components, since most structure involves few of them.
    is_connected = rng.random((count, _MAX_UNIT_COUNT)) < 1 / count
    is_connected[rng.integers(count, size=_MAX_UNIT_COUNT), np.arange(_MAX_UNIT_COUNT)] = True
    slopes = rng.standard_normal(is_connected.shape) * is_connected
    hidden_layer = LinearMap(slopes, rng.uniform(-2, 2, _MAX_UNIT_COUNT))
    design = _build_design(inputs, components, hidden_layer)
    # With few simulations, a linear regression can be the better one.
    full, full_predictions = fit_ridge(design, targets, weights)
    linear, linear_predictions = fit_ridge(inputs, targets, weights)
    is_linear = (
        weights @ ((targets - linear_predictions) ** 2 - (targets - full_predictions) ** 2) < 0
    )
    linear_slopes = np.pad(linear.slopes, ((0, design.shape[1] - inputs.shape[1]), (0, 0)))
    output_layer = LinearMap(
        np.where(is_linear, linear_slopes, full.slopes),
        np.where(is_linear, linear.intercepts, full.intercepts),
    )
    predictions = np.where(is_linear, linear_predictions, full_predictions)
    return RandomFeatureRegression(components, hidden_layer, output_layer), predictions


def compute_explained_fraction(targets: Floats, predictions: Floats, weights: Floats) -> Floats:
    """Compute the weighted R^2 (m,) of `predictions` for `targets` (n, m)."""
    errors = compute_weighted_mean((targets - predictions) ** 2, weights)
    return np.asarray(1 - errors / (compute_weighted_sd(targets, weights) ** 2 + 1e-300))


@dataclass(frozen=True)
class ResidualStatistics:
    """Measures how far the cells are from the curve that their predicted parameters give."""

    predictors: Ints
    """The first-layer predictions that the curve depends on."""
    curve: RandomFeatureRegression
    scales: Floats
    averaging: Floats
    """(cells, groups): averages the cells of each table column."""

    def compute(self, cells: Floats, predictions: Floats) -> Floats:
        return self.summarize(cells - self.curve.predict(predictions[:, self.predictors]))

    def summarize(self, residuals: Floats) -> Floats:
        scores = residuals / self.scales
        mean_squares = scores**2 @ self.averaging + 1e-6
        lagged = (scores[:, 1:] * scores[:, :-1]) @ self.averaging[1:] / mean_squares
        sizes = [np.log(mean_squares), np.log(np.abs(scores) @ self.averaging + 1e-3)]
        return np.hstack([*sizes, 2 * compress_tails(np.sqrt(mean_squares)), lagged])


@dataclass(frozen=True)
class StackedRegression:
    groups: list[Ints]
    """The feature columns of each first-layer regression."""
    first_layer: list[RandomFeatureRegression]
    residual_statistics: list[ResidualStatistics]
    """One where the first group is the cells, otherwise none."""
    second_layer: RandomFeatureRegression

    def predict(self, features: Floats) -> Floats:
        inputs = [features[:, group] for group in self.groups]
        parts = [each.predict(x) for each, x in zip(self.first_layer, inputs, strict=True)]
        parts += [each.compute(inputs[0], parts[0]) for each in self.residual_statistics]
        return self.second_layer.predict(np.hstack(parts))


def fit_stacked_regression(
    features: Floats,
    groups: list[Ints],
    cell_columns: Ints | None,
    targets: Floats,
    weights: Floats,
    rng: np.random.Generator,
) -> tuple[StackedRegression, Floats]:
    """Regress standardized `targets` (n, m) on standardized `features` (n, F).

    `cell_columns` is given where the first of `groups` holds the cells. Also returns the held-out
    predictions (n, m).
    """
    fits = [_fit_regression(features[:, group], targets, weights, rng) for group in groups]
    first_layer, parts = [fit[0] for fit in fits], [fit[1] for fit in fits]
    residual_statistics = []
    if cell_columns is not None:
        cells = features[:, groups[0]]
        explained = compute_explained_fraction(targets, parts[0], weights)
        predictors = np.flatnonzero(explained >= min(_MIN_EXPLAINED_FRACTION, explained.max()))
        curve, fitted = _fit_regression(parts[0][:, predictors], cells, weights, rng)
        scales = compute_weighted_sd(cells - fitted, weights) + 1e-9
        labels = np.unique(cell_columns, return_inverse=True)[1]
        labels *= labels.max() < min(_MAX_RESIDUAL_GROUP_COUNT, len(labels) / 2)
        membership = labels[:, None] == np.arange(labels.max() + 1)
        statistics = ResidualStatistics(
            predictors, curve, scales, membership / membership.sum(axis=0)
        )
        residual_statistics.append(statistics)
        parts.append(statistics.summarize(cells - fitted))
    second_layer, predictions = _fit_regression(np.hstack(parts), targets, weights, rng)
    return StackedRegression(groups, first_layer, residual_statistics, second_layer), predictions
