"""Turns simulations into a regression problem whose residuals are close to standard normal.

Every transform of the outputs is invertible and the same for all parameters, so it changes the
likelihood only by a constant factor.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from abcboard_core.arrays import Bools, Floats, Ints
from abcboard_core.spec import priors as prior_specs
from abcboard_core.weighted import (
    compute_ess,
    compute_weighted_correlation,
    compute_weighted_mean,
    compute_weighted_sd,
)
from abcboard_worker.summaries.columns import compress_tails, fit_column_scaler
from abcboard_worker.summaries.regression import compute_explained_fraction
from abcboard_worker.summaries.ridge import LinearMap, fit_ridge, fit_whitening

_JITTER_FRACTION = 0.3  # of the gap to the nearest other value; neighbors then overlap by 0.4%
_MIN_JITTER, _ATOM_FRACTION = 0.02, 0.05
_MAX_CURVED_FRACTION, _MAX_CURVED_DIMENSION = 0.2, 20
_BOUNDED_PRIORS = (prior_specs.UniformPrior, prior_specs.LogUniformPrior, prior_specs.IntegerPrior)


@dataclass(frozen=True)
class Coordinates:
    """Undoes the distortion of bounded parameters in the normal latent space."""

    is_bounded: Bools
    level_counts: Floats
    """The number of values of each integer parameter; 0 for the others."""

    @classmethod
    def from_priors(cls, priors: list[prior_specs.FreePrior]) -> Self:
        counts = [
            p.high - p.low + 1 if isinstance(p, prior_specs.IntegerPrior) else 0 for p in priors
        ]
        return cls(
            np.array([isinstance(p, _BOUNDED_PRIORS) for p in priors]), np.array(counts, float)
        )

    def compute_continuous(self, latent: Floats) -> Floats:
        return np.where(self.is_bounded, ndtr(latent), latent)

    def compute(self, latent: Floats) -> Floats:
        """Map `latent` (n, k) to coordinates that are constant within an integer's interval."""
        coordinates, is_integer = self.compute_continuous(latent), self.level_counts > 0
        counts = self.level_counts[is_integer]
        levels = np.minimum(np.floor(coordinates[:, is_integer] * counts), counts - 1)
        coordinates[:, is_integer] = (levels + 0.5) / counts
        return coordinates


@dataclass(frozen=True)
class Standardization:
    """Maps latent points to a network's inputs, and to the data's residual there."""

    coordinates: Coordinates
    whitening: LinearMap
    slopes: Floats
    """(k, D): those of the linear baseline, in units of the residuals."""
    observed: Floats
    """(D,): the data's residual where the inputs are 0."""

    def compute_inputs(self, latent: Floats) -> Floats:
        return _compute_inputs(latent, self.coordinates, self.whitening)

    def compute_baseline(self, inputs: Floats) -> Floats:
        return np.asarray(inputs @ self.slopes, np.float32)


def _compute_inputs(latent: Floats, coordinates: Coordinates, whitening: LinearMap) -> Floats:
    return compress_tails(whitening.apply(coordinates.compute(latent))).astype(np.float32)


@dataclass(frozen=True)
class TrainingSet:
    """One row per simulation, in float32."""

    inputs: Floats
    residuals: Floats
    """(n, D); 0 for a failed simulation."""
    jitter: Floats
    """(n, D): the sd of the noise that spreads tied values, before `noise_transform`."""
    noise_transform: NDArray[np.float32]
    """(D, D)"""
    signs: NDArray[np.float32]
    """See `MixtureNetwork.compute_log_likelihood`."""
    weights: Floats

    def draw_residuals(self, rows: Ints, rng: np.random.Generator) -> Floats:
        """Return the residuals of `rows`, which may have any shape, with new jitter."""
        residuals, jitter = self.residuals[rows], self.jitter[rows]
        if not jitter.any():
            return residuals
        noise = rng.standard_normal(residuals.shape, np.float32) * jitter
        return np.asarray(residuals + noise @ self.noise_transform)


def prepare_training_set(
    latent: Floats,
    coordinates: Coordinates,
    is_ok: Bools,
    outputs: Floats,
    observed: Floats,
    weights: Floats,
    rng: np.random.Generator,
) -> tuple[TrainingSet, Standardization]:
    """Standardize simulations at `latent` (n, k). `outputs` (m, D) are those marked by `is_ok`."""
    ok_weights = weights[is_ok]
    continuous = coordinates.compute_continuous(latent[is_ok])
    center = compute_weighted_mean(continuous, ok_weights)
    matrix = fit_whitening(continuous - center, ok_weights, shrinkage=1e-6)
    whitening = LinearMap(matrix, -center @ matrix)
    inputs = _compute_inputs(latent, coordinates, whitening)
    ok_inputs = inputs[is_ok].astype(float)

    scaler = fit_column_scaler(outputs, observed, ok_inputs, ok_weights)
    scores = scaler.apply(np.vstack([outputs, observed]))
    jitter = np.column_stack([_compute_jitter(column) for column in scores.T])[:-1]
    baseline = _fit_baseline(ok_inputs, scores[:-1], ok_weights)
    errors = scores[:-1] - baseline.apply(ok_inputs)
    noisy = errors + jitter * rng.standard_normal(jitter.shape)
    scaling = fit_whitening(noisy, ok_weights, _choose_shrinkage(ok_inputs, noisy, ok_weights))

    def expand(ok_rows: Floats) -> Floats:
        rows = np.zeros((len(latent), ok_rows.shape[1]), np.float32)
        rows[is_ok] = ok_rows
        return np.asarray(rows)

    signs = (np.where(is_ok, 1, -1) * (not is_ok.all())).astype(np.float32)
    training_set = TrainingSet(
        inputs,
        expand(errors @ scaling),
        expand(jitter),
        np.asarray(scaling, np.float32),
        signs,
        weights,
    )
    residual = ((scores[-1] - baseline.intercepts) @ scaling).astype(np.float32)
    return training_set, Standardization(
        coordinates, whitening, baseline.slopes @ scaling, residual
    )


def _fit_baseline(inputs: Floats, scores: Floats, weights: Floats) -> LinearMap:
    """Regress `scores` (n, D) on whitened `inputs` (n, k), without slopes that are mostly noise.

    The factor on each slope is that of the non-negative garrote (Breiman 1995).
    """
    ridge, _ = fit_ridge(inputs, scores, weights)
    variances = compute_weighted_sd(scores - ridge.apply(inputs), weights) ** 2 / compute_ess(
        weights
    )
    slopes = ridge.slopes * np.maximum(1 - 2 * variances / (ridge.slopes**2 + 1e-300), 0)
    return LinearMap(slopes, compute_weighted_mean(scores - inputs @ slopes, weights))


def _choose_shrinkage(inputs: Floats, errors: Floats, weights: Floats) -> float:
    """Return how far to shrink the correlations of `errors` (n, D) (Schaefer and Strimmer 2005).

    Errors that are mostly curvature say little about the noise, so their correlations are dropped.
    """
    rows, columns = np.triu_indices(min(inputs.shape[1], _MAX_CURVED_DIMENSION))
    _, curvature = fit_ridge(inputs[:, rows] * inputs[:, columns], errors, weights)
    if compute_explained_fraction(errors, curvature, weights).mean() > _MAX_CURVED_FRACTION:
        return 1
    pairs = compute_weighted_correlation(errors, weights)[np.triu_indices(errors.shape[1], 1)]
    sampling_variance = ((1 - pairs**2) ** 2).sum() / compute_ess(weights)
    return float(np.clip(sampling_variance / ((pairs**2).sum() + 1e-300), 1e-4, 1))


def _compute_jitter(scores: Floats) -> Floats:
    """Return the noise sd (n,) that gives tied values, such as counts, a finite density."""
    distinct, inverse, counts = np.unique(scores, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    least = _MIN_JITTER * (counts > _ATOM_FRACTION * len(scores))
    sds = np.clip(_JITTER_FRACTION * np.minimum(gaps[:-1], gaps[1:]), least, 1)
    return np.asarray(np.where(counts > 1, sds, 0)[inverse])
