"""Weighted ridge regression, with cross-validated penalties and predictions."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats

_PENALTIES = np.geomspace(1e-4, 1e6, 14)
_FOLD_COUNT = 5


@dataclass(frozen=True)
class LinearMap:
    slopes: Floats
    """(p, m)"""
    intercepts: Floats

    def apply(self, design: Floats) -> Floats:
        return np.asarray(design @ self.slopes + self.intercepts)


def fit_ridge(design: Floats, targets: Floats, weights: Floats) -> tuple[LinearMap, Floats]:
    """Regress `targets` (n, m) on `design` (n, p), whose columns have sds of about 1.

    Each target gets the penalty with the least cross-validation error. `weights` (n,) are at most
    1. Also returns the (n, m) predictions of each row by a regression without its fold. Leaving out
    one row would not do: that prediction falls with the row's own target, and so reveals it.
    """
    design_mean, target_mean = weights @ design / weights.sum(), weights @ targets / weights.sum()
    design, centered = design - design_mean, targets - target_mean
    folds = [slice(index, None, _FOLD_COUNT) for index in range(_FOLD_COUNT)]
    roots = np.sqrt(weights)[:, None]
    weighted = [(design[rows] * roots[rows], centered[rows] * roots[rows]) for rows in folds]
    grams, moments = (
        np.array([x.T @ x for x, _ in weighted]),
        np.array([x.T @ y for x, y in weighted]),
    )
    gram, moment = grams.sum(axis=0), moments.sum(axis=0)

    solvers, losses = [], np.zeros((len(_PENALTIES), targets.shape[1]))
    for fold_gram, fold_moment in zip(grams, moments, strict=True):
        solvers.append(solver := _RidgeSolver(gram - fold_gram, moment - fold_moment))
        losses += solver.compute_losses(fold_gram, fold_moment)
    penalties, predictions = _PENALTIES[losses.argmin(axis=0)], np.empty_like(targets)
    for rows, solver in zip(folds, solvers, strict=True):
        predictions[rows] = design[rows] @ solver.solve(penalties) + target_mean
    slopes = _RidgeSolver(gram, moment).solve(penalties)
    return LinearMap(slopes, target_mean - design_mean @ slopes), predictions


class _RidgeSolver:
    """Solves (X'X + penalty I) slopes = X'Y for any penalties, from one eigendecomposition."""

    def __init__(self, gram: Floats, moment: Floats) -> None:
        eigenvalues, self._axes = np.linalg.eigh(gram)
        self._eigenvalues, self._projections = (
            np.maximum(eigenvalues, 0)[:, None],
            self._axes.T @ moment,
        )

    def solve(self, penalties: Floats) -> Floats:
        return np.asarray(self._axes @ (self._projections / (self._eigenvalues + penalties)))

    def compute_losses(self, gram: Floats, moment: Floats) -> Floats:
        """Compute each penalty's squared errors (P, m) on other rows, up to a constant."""
        gram, moment = self._axes.T @ gram @ self._axes, self._axes.T @ moment
        candidates = (self._projections / (self._eigenvalues + each) for each in _PENALTIES)
        return np.array([(each * (gram @ each - 2 * moment)).sum(axis=0) for each in candidates])


def fit_whitening(centered: Floats, weights: Floats, shrinkage: float) -> Floats:
    """Return a (d, d) matrix that whitens `centered` (n, d), its correlations shrunk toward 0."""
    covariance = (centered.T * weights) @ centered / weights.sum()
    sds = np.maximum(np.sqrt(covariance.diagonal()), 1e-12)
    correlation = (1 - shrinkage) * covariance / np.outer(sds, sds) + shrinkage * np.eye(len(sds))
    variances, axes = np.linalg.eigh(correlation)
    return np.asarray((axes / np.sqrt(variances)) @ axes.T / sds[:, None])
