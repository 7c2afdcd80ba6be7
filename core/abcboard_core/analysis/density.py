"""Marginal and joint posterior densities, on linear, logarithmic or integer axes."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from abcboard_core.analysis.kde import estimate_bandwidth, smooth_2d, smooth_without_noise_modes
from abcboard_core.analysis.population import Population
from abcboard_core.arrays import Floats, Ints
from abcboard_core.spec.priors import FreePrior
from abcboard_core.weighted import compute_ess, compute_weighted_quantile, compute_weighted_sd

Scale = Literal["linear", "log", "integer"]

CONTOUR_MASSES = (0.95, 0.8, 0.5)
MAX_BARS = 200
_BIN_COUNT = 2048
_CURVE_POINT_COUNT = 160


@dataclass(frozen=True)
class Curve:
    """A density, with `x` in the parameter's own units.

    On a log scale `y` is the density of log10(x), so that areas look right on a log axis. On an
    integer scale it is the probability of each `x`, to draw as bars.
    """

    x: Floats
    y: Floats
    scale: Scale


@dataclass(frozen=True)
class Surface:
    """A joint density, with `x` and `y` in the parameters' own units."""

    x: Floats
    y: Floats
    z: Floats
    """Shape (len(y), len(x)), as in Plotly. The density is per decade along a log axis."""
    levels: Floats
    """The increasing values of `z` whose contours enclose `CONTOUR_MASSES`."""


@lru_cache(maxsize=256)
def get_frozen_distribution(prior: FreePrior) -> Any:
    """Return the prior's SciPy distribution. Cached, because creating it takes a millisecond."""
    return prior.to_scipy()


def choose_axis_scale(values: Floats, prior: FreePrior | None) -> Scale:
    """Choose the axis scale for `values` (n,). Without `prior`, integer values imply "integer"."""
    if prior is not None and prior.log_scale:
        return "log"
    is_integer = (prior is None or prior.is_integer) and np.array_equal(values, np.round(values))
    return "integer" if is_integer and np.ptp(values) < MAX_BARS else "linear"


def to_axis_scale(values: Floats, scale: Scale) -> Floats:
    return np.log10(np.maximum(values, np.finfo(float).tiny)) if scale == "log" else values


def to_prior_scale(values: Floats, prior: FreePrior | None) -> Floats:
    return to_axis_scale(values, "log" if prior and prior.log_scale else "linear")


@lru_cache(maxsize=256)
def compute_prior_sd(prior: FreePrior) -> float:
    """Compute the prior's standard deviation, in log10 units if it has a log scale."""
    if not prior.log_scale:
        if math.isfinite(sd := float(get_frozen_distribution(prior).std())):
            return sd
        # A heavy-tailed prior gets the sd of the normal distribution with its quartiles.
        return float(np.ptp(get_frozen_distribution(prior).ppf([0.25, 0.75]))) / 1.349
    return float(np.log10(get_frozen_distribution(prior).ppf((np.arange(4000) + 0.5) / 4000)).std())


class Marginal:
    """One parameter's weighted sample, with cached bins for its marginal and joint densities."""

    def __init__(
        self,
        values: Floats,
        weights: Floats,
        prior: FreePrior | None = None,
        scale: Scale | None = None,
    ) -> None:
        self.scale = scale or choose_axis_scale(values, prior)
        self.weights = weights / weights.sum()
        self.ess = compute_ess(weights)
        self._bounds = prior.bounds if prior else (-math.inf, math.inf)
        self._values = to_axis_scale(values, self.scale)
        self._grids: dict[int, tuple[Floats, Ints]] = {}

        # Exclude outliers from the grid's range, or most of the mass would fall into one bin.
        first, last = compute_weighted_quantile(self._values, weights, [0.0005, 0.9995])
        sd = float(compute_weighted_sd(np.clip(self._values, first, last), weights))
        sd = sd if first < last else 1e-3 * (abs(first) or 1)
        self._max_bandwidth: float = 1.144 * sd * self.ess**-0.2  # Terrell's bound, for any shape
        self._central_range = first, last
        self._limits = self._pad_range(3 * self._max_bandwidth)

    def _pad_range(self, margin: float) -> tuple[float, float]:
        low, high = to_axis_scale(np.array(self._bounds, dtype=float), self.scale)
        if self.scale == "integer":
            low, high, margin = low - 0.5, high + 0.5, max(margin, 1)
        return max(self._central_range[0] - margin, low), min(self._central_range[1] + margin, high)

    def _compute_bin_indices(self, limits: tuple[float, float], bin_count: int) -> Ints:
        """Return each particle's bin index (n,), or `bin_count` for those outside `limits`."""
        positions = (self._values - limits[0]) / (limits[1] - limits[0])
        is_inside = (positions >= -1e-9) & (positions <= 1 + 1e-9)
        return np.where(
            is_inside, np.clip(positions * bin_count, 0, bin_count - 1), bin_count
        ).astype(np.int64)

    def _to_parameter_units(self, grid_points: Floats) -> Floats:
        if self.scale == "integer":
            return grid_points
        return np.clip(10**grid_points if self.scale == "log" else grid_points, *self._bounds)

    @cached_property
    def _masses(self) -> Floats:
        return _sum_by_bin(
            self._compute_bin_indices(self._limits, _BIN_COUNT), self.weights, _BIN_COUNT + 1
        )[:-1]

    @cached_property
    def bandwidth(self) -> float:
        """The kernel bandwidth, in axis units."""
        if self.scale == "integer":
            return max(self._max_bandwidth, 0.5)
        span = self._limits[1] - self._limits[0]
        if self.ess < 5:  # too few to estimate a shape
            return self._max_bandwidth
        return span * estimate_bandwidth(self._masses, self.ess, self._max_bandwidth / span)

    def compute_curve(self) -> Curve:
        if self.scale == "integer":
            values, inverse = np.unique(self._values, return_inverse=True)
            return Curve(values, _sum_by_bin(inverse, self.weights, len(values)), self.scale)
        low, high = self._limits
        indices = self._compute_bin_indices(self._limits, _BIN_COUNT)
        variances = _sum_by_bin(indices, self.weights**2, _BIN_COUNT + 1)[:-1]
        masses = smooth_without_noise_modes(self._masses, variances, self.bandwidth / (high - low))
        density = masses * _BIN_COUNT / (high - low)
        grid_points = low + (high - low) * np.r_[0, (np.arange(_BIN_COUNT) + 0.5) / _BIN_COUNT, 1]
        density = np.pad(density, 1, mode="edge")
        indices = _select_plot_indices(density)
        return Curve(self._to_parameter_units(grid_points[indices]), density[indices], self.scale)

    def make_grid(self, bin_count: int) -> tuple[Floats, Ints]:
        """Return the bin edges (bin_count + 1,) in axis units, and the particles' bins (n,)."""
        if bin_count not in self._grids:
            limits = self._pad_range(
                max(3 * self.bandwidth, 0.08 * (self._central_range[1] - self._central_range[0]))
            )
            self._grids[bin_count] = (
                np.linspace(*limits, bin_count + 1),
                self._compute_bin_indices(limits, bin_count),
            )
        return self._grids[bin_count]

    def compute_bin_centers(self, bin_count: int) -> Floats:
        edges = self.make_grid(bin_count)[0]
        return self._to_parameter_units((edges[:-1] + edges[1:]) / 2)


def _sum_by_bin(bin_indices: Ints, weights: Floats, bin_count: int) -> Floats:
    return np.asarray(np.bincount(bin_indices, weights, bin_count), dtype=float)


def _select_plot_indices(density: Floats) -> Ints:
    """Select indices of `density` (n,) to plot: none in empty tails, more at high curvature."""
    first, last = np.flatnonzero(density >= 1e-4 * density.max())[[0, -1]]
    curvature = np.sqrt(np.abs(np.gradient(np.gradient(density / density.max()))))[first : last + 1]
    cumulative_importance = np.cumsum(curvature + curvature.mean() / 3 + 1e-9)
    steps = np.linspace(0, cumulative_importance[-1], _CURVE_POINT_COUNT)
    return np.asarray(first + np.unique(np.searchsorted(cumulative_importance, steps)))


def estimate_marginals(population: Population) -> dict[str, Marginal]:
    """Estimate the marginal of each parameter, and of each derived quantity that is all finite."""
    return {
        name: Marginal(population.get_column(name), population.weights, population.priors.get(name))
        for name in population.quantity_names
        if population.select_finite(name) is population
    }


def estimate_joint_density(x: Marginal, y: Marginal, bin_count: int = 64) -> Surface:
    """Estimate the joint density of `x` and `y` on a (bin_count, bin_count) grid."""
    (x_edges, x_indices), (y_edges, y_indices) = x.make_grid(bin_count), y.make_grid(bin_count)
    size = bin_count + 1
    masses = _sum_by_bin(y_indices * size + x_indices, x.weights, size**2).reshape(size, size)
    masses = masses[:-1, :-1]
    spans = np.array([np.ptp(y_edges), np.ptp(x_edges)])
    # Bandwidths shrink as n^(-1/6) in two dimensions, against n^(-1/5) in one.
    max_bandwidths = np.array([y.bandwidth, x.bandwidth]) / spans * x.ess ** (1 / 30)
    integer_bandwidths = np.array([0.4 * (axis.scale == "integer") for axis in (y, x)]) / spans
    min_bandwidths = np.maximum(integer_bandwidths, 0.8 / bin_count)
    smoothed, self_contribution = smooth_2d(masses, x.ess, max_bandwidths, min_bandwidths)
    # Smoothing widens a posterior, so the levels come from the heights at the particles, each
    # without its own kernel (Hyndman 1996). The smoothed mass serves integers and tiny samples.
    heights, tail_masses = smoothed.ravel(), 1 - np.array(CONTOUR_MASSES)
    levels = compute_weighted_quantile(heights, heights, tail_masses)
    if "integer" not in (x.scale, y.scale):
        levels = np.maximum(
            levels,
            compute_weighted_quantile(heights - self_contribution, masses.ravel(), tail_masses),
        )
    area = spans.prod() / bin_count**2
    return Surface(
        x.compute_bin_centers(bin_count),
        y.compute_bin_centers(bin_count),
        smoothed / area,
        levels / area,
    )


def compute_prior_curve(
    prior: FreePrior, limits: tuple[float, float] | None = None, scale: Scale | None = None
) -> Curve:
    """Evaluate the prior's density within `limits`, by default over nearly all of its mass."""
    distribution = get_frozen_distribution(prior)
    if limits is None:
        use_bound = np.isfinite(prior.bounds) & (not prior.log_scale or prior.bounds[0] > 0)
        limits = tuple(np.where(use_bound, prior.bounds, distribution.ppf([0.001, 0.999])))
    low, high = np.clip(limits, *prior.bounds)
    if prior.is_integer:
        x = np.unique(np.linspace(math.ceil(low), math.floor(high), MAX_BARS + 1).round())
        use_bars = high - low <= MAX_BARS
        return Curve(x, distribution.pmf(x), scale or ("integer" if use_bars else "linear"))
    if (scale or ("log" if prior.log_scale else "linear")) == "log":
        x = np.geomspace(low, high, _CURVE_POINT_COUNT)
        return Curve(x, distribution.pdf(x) * x * math.log(10), "log")
    x = np.linspace(low, high, _CURVE_POINT_COUNT)
    y = distribution.pdf(x)
    return Curve(x[np.isfinite(y)], y[np.isfinite(y)], "linear")
