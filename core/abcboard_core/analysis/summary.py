"""Weighted summaries of a posterior, and credible intervals by generation."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import numpy as np

from abcboard_core.analysis.population import Population, StoredGeneration
from abcboard_core.api_model import ApiModel
from abcboard_core.arrays import Floats
from abcboard_core.weighted import (
    compute_weighted_mean,
    compute_weighted_quantile,
    compute_weighted_sd,
)

BAND_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


class ParameterSummary(ApiModel):
    """One parameter's weighted posterior."""

    mean: float
    sd: float
    median: float
    low: float
    """The 2.5% quantile."""
    high: float
    """The 97.5% quantile."""
    true_value: float | None = None
    undefined_fraction: float | None = None
    """The weight at which a derived quantity is NaN or infinite. The statistics leave that out."""


class Posterior(ApiModel):
    """One model's particles in one generation."""

    t: int
    model: int
    adjusted: bool
    """Whether the parameters are regression-adjusted. Weights and distances never are."""
    epsilon: float
    ess: float
    parameters: dict[str, list[float]]
    derived: dict[str, list[float | None]]
    """Each derived quantity at each particle; null where it is NaN or infinite."""
    derived_error: str | None
    """Why derived() could not be evaluated, if so."""
    weights: list[float]
    """Normalized to sum to 1."""
    distances: list[float | None]
    """Null where an imported history holds no finite number."""
    summary: dict[str, ParameterSummary]
    """Of the parameters, and then of the derived quantities."""


class Band(ApiModel):
    """A median with central 50% and 95% intervals, at each of several points."""

    low95: list[float]
    low50: list[float]
    median: list[float]
    high50: list[float]
    high95: list[float]

    @classmethod
    def from_quantiles(cls, quantiles: Floats) -> Self:
        """Build a band from `quantiles` (5, points) at `BAND_LEVELS`."""
        return cls(**dict(zip(cls.model_fields, quantiles.tolist(), strict=True)))


class Intervals(ApiModel):
    """Credible intervals by generation."""

    t: list[int]
    parameters: dict[str, Band]


def replace_non_finite(values: Floats) -> list[float | None]:
    """Replace NaN and infinity in `values` (n,) by None, as strict JSON requires."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def summarize_population(population: Population) -> dict[str, ParameterSummary]:
    summaries = {}
    for name in population.defined_names:
        finite = population.select_finite(name)
        values, weights = finite.get_column(name), finite.weights
        low, median, high = compute_weighted_quantile(values, weights, [0.025, 0.5, 0.975])
        summaries[name] = ParameterSummary(
            mean=float(compute_weighted_mean(values, weights)),
            sd=float(compute_weighted_sd(values, weights)),
            median=median,
            low=low,
            high=high,
            true_value=population.true_values.get(name),
            undefined_fraction=None if finite is population else max(1 - weights.sum(), 0),
        )
    return summaries


def build_posterior_response(population: Population) -> Posterior:
    return Posterior(
        t=population.t,
        model=population.model,
        adjusted=population.adjusted,
        epsilon=population.epsilon,
        ess=population.ess,
        parameters=dict(zip(population.names, population.values.T.tolist(), strict=True)),
        derived={name: replace_non_finite(values) for name, values in population.derived.items()},
        derived_error=population.derived_error,
        weights=population.weights.tolist(),
        distances=replace_non_finite(population.distances),
        summary=summarize_population(population),
    )


def compute_stored_intervals(generations: Sequence[StoredGeneration]) -> Intervals:
    """Compute the intervals. Quantiles are cached, so a live update reads only new generations."""
    quantiles = [_compute_stored_quantiles(generation) for generation in generations]
    bands = {
        name: Band.from_quantiles(
            np.transpose([quantiles_by_name[name] for quantiles_by_name in quantiles])
        )
        for name in (quantiles[-1] if quantiles else ())
    }
    return Intervals(t=[generation.t for generation in generations], parameters=bands)


def compute_band_quantiles(
    population: Population, names: Sequence[str] | None = None
) -> dict[str, Floats]:
    """Compute the quantiles at `BAND_LEVELS` of the finite values of `names`, by default of all."""
    quantiles = {}
    for name in population.defined_names:
        if names is None or name in names:
            finite = population.select_finite(name)
            values = finite.get_column(name)
            quantiles[name] = compute_weighted_quantile(values, finite.weights, BAND_LEVELS)
    return quantiles


@lru_cache(maxsize=2048)
def _compute_stored_quantiles(generation: StoredGeneration) -> dict[str, Floats]:
    return compute_band_quantiles(generation.load_population())
