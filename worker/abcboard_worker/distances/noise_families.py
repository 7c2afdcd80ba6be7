"""The log density and the sampler of each kind of noise, on arrays that broadcast.

A log density is NaN where the model's output or a noise parameter is outside its domain, and minus
infinity where they are valid but cannot produce the measurement.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from abcboard_core.arrays import Floats

_SOLVER_TOLERANCE = 1e-6  # an ODE solver may leave a non-negative range by this much
_MAX_SAMPLED_MEAN = 1e15  # NumPy's samplers of counts raise far above this
_HALF_LOG_2_PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class NoiseFamily:
    compute_log_density: Callable[..., Floats]
    """Takes the measurements, the model's outputs, and the spec's fields by name."""
    sample: Callable[..., Any]
    """Takes a generator, the outputs and the fields. The result is NaN where those are invalid."""


def _clip_to_range(values: Floats, high: float = np.inf) -> Floats:
    """Clip to [0, high] within the solver tolerance, and give NaN beyond it."""
    is_valid = (values >= -_SOLVER_TOLERANCE) & (values <= high + _SOLVER_TOLERANCE)
    return np.where(is_valid, np.clip(values, 0, high), np.nan)


def _compute_normal(y: Floats, output: Floats, sd: Floats) -> Floats:
    return -(((y - output) / sd) ** 2) / 2 - np.log(sd) - _HALF_LOG_2_PI


def _compute_laplace(y: Floats, output: Floats, scale: Floats) -> Floats:
    return -np.abs(y - output) / scale - np.log(2 * scale)


def _compute_student_t(y: Floats, output: Floats, scale: Floats, df: Floats) -> Floats:
    log_normalizer = betaln(df / 2, 0.5) + np.log(df) / 2 + np.log(scale)
    return np.asarray(-(df + 1) / 2 * np.log1p(((y - output) / scale) ** 2 / df) - log_normalizer)


def _compute_poisson(y: Floats, output: Floats) -> Floats:
    mean = _clip_to_range(output)
    return np.asarray(xlogy(y, mean) - mean - gammaln(y + 1))


def _compute_negative_binomial(y: Floats, output: Floats, dispersion: Floats) -> Floats:
    mean = _clip_to_range(output)
    log_coefficient = -betaln(dispersion, y + 1) - np.log(y + dispersion)
    log_odds = xlogy(y, mean / (mean + dispersion)) - dispersion * np.log1p(mean / dispersion)
    return np.asarray(log_coefficient + log_odds)


def _get_binomial_parameters(
    output: Floats, trials: Floats | None = None, probability: Floats | None = None
) -> tuple[Floats, Floats]:
    if trials is not None:
        return trials, _clip_to_range(output, 1)
    assert probability is not None
    return np.round(_clip_to_range(output)), probability


def _compute_binomial(y: Floats, output: Floats, **fields: Floats) -> Floats:
    n, p = _get_binomial_parameters(output, **fields)
    failures = np.maximum(n - y, 0)
    log_mass = xlogy(y, p) + xlog1py(failures, -p) - betaln(failures + 1, y + 1) - np.log(n + 1)
    return np.where((y > n) & ~np.isnan(p), -np.inf, log_mass)


def _sample_valid(sample: Callable[..., Any], *arguments: Floats) -> Floats:
    """Call a NumPy sampler, which raises for a whole array if one of its arguments is invalid."""
    arrays = np.broadcast_arrays(*arguments)
    is_valid = np.logical_and.reduce([(each >= 0) & (each < _MAX_SAMPLED_MEAN) for each in arrays])
    values = np.full(is_valid.shape, np.nan)
    values[is_valid] = sample(*(each[is_valid] for each in arrays))
    return values


def _sample_negative_binomial(
    rng: np.random.Generator, output: Floats, dispersion: Floats
) -> Floats:
    rates = _sample_valid(rng.gamma, dispersion, _clip_to_range(output) / dispersion)
    return _sample_valid(rng.poisson, rates)


def _sample_binomial(rng: np.random.Generator, output: Floats, **fields: Floats) -> Floats:
    parameters = _get_binomial_parameters(output, **fields)
    return _sample_valid(lambda n, p: rng.binomial(n.astype(np.int64), p), *parameters)


def _make_multiplicative(family: NoiseFamily) -> NoiseFamily:
    """Apply the additive `family` to logarithms."""
    return NoiseFamily(
        lambda y, output, **fields: (
            family.compute_log_density(np.log(y), np.log(_clip_to_range(output)), **fields)
            - np.log(y)
        ),
        lambda rng, output, **fields: np.exp(
            family.sample(rng, np.log(_clip_to_range(output)), **fields)
        ),
    )


_NORMAL = NoiseFamily(
    _compute_normal, lambda rng, output, sd: output + sd * rng.standard_normal(output.shape)
)
_LAPLACE = NoiseFamily(
    _compute_laplace, lambda rng, output, scale: output + scale * rng.laplace(size=output.shape)
)

NOISE_FAMILIES = {
    "normal": _NORMAL,
    "log_normal": _make_multiplicative(_NORMAL),
    "laplace": _LAPLACE,
    "log_laplace": _make_multiplicative(_LAPLACE),
    "student_t": NoiseFamily(
        _compute_student_t,
        lambda rng, output, scale, df: (
            output + scale * _sample_valid(rng.standard_t, np.broadcast_to(df, output.shape))
        ),
    ),
    "poisson": NoiseFamily(
        _compute_poisson, lambda rng, output: _sample_valid(rng.poisson, _clip_to_range(output))
    ),
    "negative_binomial": NoiseFamily(_compute_negative_binomial, _sample_negative_binomial),
    "binomial": NoiseFamily(_compute_binomial, _sample_binomial),
}
