"""Monotone transforms of a parameter, on whose scale the regression is fitted."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from abcboard_core.arrays import Floats
from abcboard_core.spec.priors import FreePrior

_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class ParameterTransform:
    """An optional log, then a map of the interval (low, high) onto the real line."""

    log_scale: bool
    low: float = -np.inf
    high: float = np.inf

    @classmethod
    def make_unbounded(cls, prior: FreePrior) -> Self:
        """The transform whose inverse stays within the bounds of `prior`."""
        with np.errstate(divide="ignore"):
            low, high = np.log(prior.bounds) if prior.log_scale else prior.bounds
        return cls(prior.log_scale, float(low), float(high))

    def forward(self, values: Floats) -> Floats:
        low, high = self.low, self.high
        x = np.log(np.maximum(values, _TINY)) if self.log_scale else values
        if np.isfinite(high - low):
            return np.asarray(logit(np.clip((x - low) / (high - low), _TINY, 1 - 1e-16)))
        if np.isfinite(low) or np.isfinite(high):
            return np.asarray(np.log(np.maximum(x - low if np.isfinite(low) else high - x, _TINY)))
        return x

    def inverse(self, points: Floats) -> Floats:
        low, high, x = self.low, self.high, points
        with np.errstate(over="ignore"):
            if np.isfinite(high - low):
                x = low + (high - low) * expit(points)
            elif np.isfinite(low) or np.isfinite(high):
                x = low + np.exp(points) if np.isfinite(low) else high - np.exp(points)
            return np.exp(x) if self.log_scale else x
