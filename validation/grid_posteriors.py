"""Exact posteriors under uniform priors, evaluated on a grid with none of the engine's code."""

from collections.abc import Callable

import numpy as np

from abcboard_core.arrays import Floats
from validation import simulators
from validation.cases import Case

_POINTS_PER_AXIS = 90
_REFINEMENT_COUNT = 3
_LOG_DENSITY_RANGE = 14  # each refinement keeps the cells within this range of the maximum

LogLikelihood = Callable[..., Floats]
"""Takes one open-grid axis for each parameter, and returns the values on the full grid."""


def _make_log_likelihood(simulator: str, data: Floats) -> LogLikelihood:
    if simulator == "birth_death":
        return lambda birth, death: np.where(
            birth > death,
            -((birth - death - data[0]) ** 2 + (birth + death - data[1]) ** 2) / (2 * 0.1**2),
            -np.inf,
        )
    if simulator == "two_group_summary":
        # Any sample with these sufficient statistics has the same likelihood.
        deviations = np.arange(-7, 8) / np.arange(-7, 8).std()
        sample = (data[:2, None] + data[2] * deviations).ravel()
        return _make_log_likelihood("two_group", sample)
    compute_curve = getattr(simulators, f"compute_{simulator}_curve")

    def compute_log_likelihood(first: Floats, second: Floats, noise_sd: Floats) -> Floats:
        squared_error = ((compute_curve(first, second) - data) ** 2).sum(axis=-1, keepdims=True)
        return -len(data) * np.log(noise_sd) - squared_error / (2 * noise_sd**2)

    return compute_log_likelihood


def sample_grid_posterior(
    case: Case, data: Floats, rng: np.random.Generator, draw_count: int = 20_000
) -> Floats:
    """Return (draw_count, k) draws from the exact posterior of `case` given `data`."""
    compute_log_likelihood = _make_log_likelihood(case.simulator, data)
    low, high = np.array([(prior["low"], prior["high"]) for prior in case.priors.values()]).T
    for _ in range(_REFINEMENT_COUNT):
        origin, cell_width = low, (high - low) / _POINTS_PER_AXIS
        axes = origin + cell_width * (np.arange(_POINTS_PER_AXIS)[:, None] + 0.5)
        log_density = compute_log_likelihood(*np.ix_(*axes.T))
        log_density -= log_density.max()
        indices = np.argwhere(log_density > -_LOG_DENSITY_RANGE)
        low = origin + cell_width * np.maximum(indices.min(axis=0) - 1, 0)
        high = origin + cell_width * np.minimum(indices.max(axis=0) + 2, _POINTS_PER_AXIS)
    probabilities = np.exp(log_density[tuple(indices.T)])
    cells = rng.choice(indices, draw_count, p=probabilities / probabilities.sum())
    return origin + cell_width * (cells + rng.random(cells.shape))
