"""Restricts a distribution on latent points to those that a constraint allows."""

import math
from collections.abc import Callable

import numpy as np

from abcboard_core.arrays import Bools, Floats
from abcboard_core.errors import RunError
from abcboard_worker.numerics import LatentDistribution

LatentConstraint = Callable[[Floats], Bools]
"""Maps points (n, k) in normal latent space to the (n,) mask of those that are allowed."""

MIN_ALLOWED_FRACTION = 1e-4
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _MAX_DRAW_COUNT = 256, 2**17, 2**21


def sample_allowed(sample: Callable[[int], Floats], constraint: LatentConstraint, n: int) -> Floats:
    """Draw `n` allowed points (n, k). Raises RunError if nearly every draw is rejected."""
    parts, allowed_count, draw_count = [sample(0)], 0, 0
    while allowed_count < n:
        size = 1.1 * (n - allowed_count) * (draw_count + 1) / (allowed_count + 1)
        points = sample(int(np.clip(size, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)))
        parts.append(points[constraint(points)])
        allowed_count, draw_count = allowed_count + len(parts[-1]), draw_count + len(points)
        if draw_count >= _MAX_DRAW_COUNT:
            _require_fraction(allowed_count, draw_count, MIN_ALLOWED_FRACTION / 10)
    return np.concatenate(parts)[:n]


def estimate_log_mass(
    sample: Callable[[int], Floats],
    constraint: LatentConstraint,
    max_error: float,
    min_fraction: float,
) -> tuple[float, float]:
    """Estimate the log probability that a draw is allowed, and its standard error.

    The error is at most `max_error`, unless that takes over _MAX_DRAW_COUNT draws.
    """
    allowed_count, draw_count, error = 0, 0, math.inf
    while error > max_error and draw_count < _MAX_DRAW_COUNT:
        size = int(np.clip(draw_count, 4096, _MAX_BATCH_SIZE))
        allowed_count += int(constraint(sample(size)).sum())
        draw_count += size
        error = math.sqrt(1 / allowed_count - 1 / draw_count) if allowed_count else math.inf
    _require_fraction(allowed_count, draw_count, min_fraction)
    return math.log(allowed_count / draw_count), error


def _require_fraction(allowed_count: int, draw_count: int, min_fraction: float) -> None:
    if allowed_count < min_fraction * draw_count:
        raise RunError(
            f"The model's constraint() allows {allowed_count:,} of {draw_count:,} draws, but must "
            f"allow at least {MIN_ALLOWED_FRACTION:.2%} of the prior. Narrow the priors. For an "
            "equality, compute one parameter from the others in the model."
        )


class RestrictedDistribution:
    """`base` given the constraint. Its densities hold at allowed points alone."""

    def __init__(
        self, base: LatentDistribution, constraint: LatentConstraint, rng: np.random.Generator
    ) -> None:
        self._base, self._constraint = base, constraint
        self.log_mass, self.log_mass_error = estimate_log_mass(
            lambda n: base.sample(n, rng), constraint, 0.005, MIN_ALLOWED_FRACTION / 10
        )

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return sample_allowed(lambda size: self._base.sample(size, rng), self._constraint, n)

    def compute_log_density(self, points: Floats) -> Floats:
        return self._base.compute_log_density(points) - self.log_mass

    def approximate_log_density(self, points: Floats) -> Floats:
        return self._base.approximate_log_density(points) - self.log_mass
