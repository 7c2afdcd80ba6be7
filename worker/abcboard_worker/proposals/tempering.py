"""Tempered sequential Monte Carlo (Del Moral et al. 2006) for a cheap density."""

from collections.abc import Callable

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.weighted import compute_ess, resample_indices
from abcboard_worker.numerics import LatentDistribution
from abcboard_worker.proposals.mixture import GaussianMixture, fit_mixture

LogDensity = Callable[[Floats], Floats]
"""Maps points (n, k) to an unnormalized log density (n,)."""

_MAX_COMPONENT_COUNT, _MAX_FIT_SIZE = 12, 2000
_MIN_ESS_FRACTION, _MAX_STAGE_COUNT = 0.3, 60


def temper_points(
    start: LatentDistribution,
    log_target: LogDensity,
    particle_count: int,
    count: int,
    final_move_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Sample `count` points (count, k) of `log_target`, which `start` must cover.

    The stages follow start^(1 - exponent) * target^exponent, with `particle_count` points each.
    """

    def evaluate(points: Floats) -> Floats:
        log_start = start.compute_log_density(points) if exponent < 1 else np.zeros(len(points))
        return np.column_stack([log_start, log_target(points) - log_start])

    exponent, stage, points = 0.0, 0, start.sample(particle_count, rng)
    terms = evaluate(points)
    while exponent < 1:
        stage += 1
        step = _find_step(terms[:, 1], 1 - exponent) if stage < _MAX_STAGE_COUNT else 1 - exponent
        exponent = 1 if step == 1 - exponent else exponent + step
        weights = np.exp(step * (terms[:, 1] - terms[:, 1].max()))
        mixture = fit_points(points, weights, rng)
        rows = rng.permutation(resample_indices(weights, count if exponent == 1 else len(points)))
        points, terms = points[rows], terms[rows]
        for move in range(final_move_count if exponent == 1 else 3):
            proposed, log_ratios = _propose_moves(points, mixture, move % 3 == 1, rng)
            proposed_terms = evaluate(proposed)
            log_ratios += (proposed_terms - terms) @ [1, exponent]
            is_accepted = -rng.standard_exponential(len(points)) < log_ratios
            points[is_accepted], terms[is_accepted] = (
                proposed[is_accepted],
                proposed_terms[is_accepted],
            )
    return points


def fit_points(points: Floats, weights: Floats, rng: np.random.Generator) -> GaussianMixture:
    """Fit a mixture to at most _MAX_FIT_SIZE of `points` (n, k), which are in random order."""
    points, weights = points[:_MAX_FIT_SIZE], weights[:_MAX_FIT_SIZE] + 1e-300
    return fit_mixture(
        points,
        weights / weights.sum(),
        compute_ess(weights / weights.max()),
        _MAX_COMPONENT_COUNT,
        rng,
    )


def _find_step(log_ratios: Floats, max_step: float) -> float:
    """Shrink `max_step` until the weights exp(step * `log_ratios`) have a large enough ESS."""
    step, centered = max_step, log_ratios - log_ratios.max()
    while step > 1e-12 and compute_ess(np.exp(step * centered)) < _MIN_ESS_FRACTION * len(centered):
        step *= 0.8
    return step


def _propose_moves(
    points: Floats, mixture: GaussianMixture, is_local: bool, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return Metropolis-Hastings proposals (n, k), and their log proposal ratios (n,).

    A local move is a random walk with the shape of a random component. Any other move is an
    independent draw, which can change the mode.
    """
    count, dimension = points.shape
    if is_local:
        steps = GaussianMixture(mixture.weights, 0 * mixture.means, mixture.factors).sample(
            count, rng
        )
        scales = 2.4 / np.sqrt(dimension) * np.exp(rng.uniform(-2, 0.3, (count, 1)))
        return points + scales * steps, np.zeros(count)
    wide = GaussianMixture.combine(
        (0.85, mixture.scale_covariances(1.1)), (0.15, mixture.scale_covariances(3))
    )
    proposed = wide.sample(count, rng)
    return proposed, wide.compute_log_density(points) - wide.compute_log_density(proposed)
