"""The marginals of a constrained prior, estimated from the draws that its run stored."""

import sqlite3
from dataclasses import dataclass
from typing import Any

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.prior_draws import read_prior_draws
from abcboard_core.spec.priors import FreePrior

_BIN_COUNT, _KERNEL_SD = 256, 6  # the latter in bins
_EDGES = np.linspace(0, 1, _BIN_COUNT + 1)
_CENTERS = (_EDGES[1:] + _EDGES[:-1]) / 2


@dataclass(frozen=True)
class _ReweightedDistribution:
    """The SciPy distribution `base`, with `masses` in equal bins of its quantiles."""

    base: Any
    masses: Floats

    def pdf(self, x: Floats) -> Any:
        padded = np.pad(self.masses, 4 * _KERNEL_SD, mode="symmetric")
        kernel = np.exp(-((np.arange(-4 * _KERNEL_SD, 4 * _KERNEL_SD + 1) / _KERNEL_SD) ** 2) / 2)
        ratios = _BIN_COUNT * np.convolve(padded, kernel / kernel.sum(), "valid")
        return self.base.pdf(x) * np.interp(self.base.cdf(x), _CENTERS, ratios)

    def pmf(self, x: Floats) -> Any:
        return self.cdf(x) - self.cdf(x - 1)

    def cdf(self, x: Floats) -> Any:
        return np.interp(self.base.cdf(x), _EDGES, np.append(0, self.masses.cumsum()))

    def ppf(self, q: Floats) -> Any:
        return self.base.ppf(np.interp(q, np.append(0, (self.masses + 1e-12).cumsum()), _EDGES))

    def std(self) -> float:
        return float(self.ppf((np.arange(1000) + 0.5) / 1000).std())


class ConstrainedMarginal(FreePrior):
    """It stands in for `base` in figures and checks, and is never part of a spec."""

    base: FreePrior
    masses: tuple[float, ...]

    @property
    def log_scale(self) -> bool:
        return self.base.log_scale

    @property
    def is_integer(self) -> bool:
        return self.base.is_integer

    @property
    def bounds(self) -> tuple[float, float]:
        return self.base.bounds

    def to_scipy(self) -> Any:
        return _ReweightedDistribution(self.base.to_scipy(), np.array(self.masses))


def apply_constraint(
    priors: dict[str, FreePrior], connection: sqlite3.Connection, model: int
) -> dict[str, FreePrior]:
    """Replace `priors` by their marginals under the constraint of `model`, if it has one."""
    draws, marginals = read_prior_draws(connection, model), dict(priors)
    for name in draws.keys() & priors.keys():
        distribution = priors[name].to_scipy()
        quantiles = distribution.cdf(draws[name])
        if priors[name].is_integer:  # an integer covers an interval of quantiles
            fractions = np.random.default_rng(0).random(len(quantiles))
            quantiles -= fractions * distribution.pmf(draws[name])
        masses = np.histogram(quantiles, _EDGES)[0] / len(quantiles)
        marginals[name] = ConstrainedMarginal(base=priors[name], masses=tuple(masses.tolist()))
    return marginals
