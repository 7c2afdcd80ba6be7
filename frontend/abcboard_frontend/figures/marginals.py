"""Figures of marginal posteriors: densities, and credible intervals by generation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abcboard_core.analysis.density import (
    Curve,
    Marginal,
    Scale,
    choose_axis_scale,
    compute_prior_curve,
)
from abcboard_core.analysis.population import Population
from abcboard_core.analysis.summary import Band, Intervals
from abcboard_frontend.figures.layout import (
    Figure,
    SubplotGrid,
    make_axis,
    make_generation_axis,
    make_log_axis,
    make_placeholder,
    to_json_list,
)
from abcboard_frontend.figures.theme import NEUTRAL, Json, add_opacity, get_color
from abcboard_frontend.run_styles import Style

TRUE_VALUE_STYLE = {"name": "True value", "legendgroup": "truth", "legendrank": 1002}
_DASHED_LINE_STYLE = {"mode": "lines", "line": {"dash": "dash", "width": 1.3}}
_Y_TITLES = {"linear": "Density", "log": "Density per decade", "integer": "Probability"}


@dataclass(frozen=True)
class Layer:
    """One of the posteriors that a figure overlays, with its line style."""

    population: Population
    style: Style

    def estimate_marginal(self, name: str, scale: Scale) -> Marginal:
        population = self.population.select_finite(name)
        return Marginal(
            population.get_column(name), population.weights, population.priors.get(name), scale
        )


def make_posterior_layers(raw: Population, adjusted: Population | None) -> list[Layer]:
    """Return the layers of one run: its raw posterior and, if given, the adjusted one."""
    if adjusted is None:
        return [Layer(raw, Style.from_index(0, "Raw posterior"))]
    return [
        Layer(raw, Style.from_index(0, "Raw posterior")),
        Layer(adjusted, Style.from_index(1, "Adjusted posterior")),
    ]


def list_parameter_names(layers: Sequence[Layer]) -> list[str]:
    """List the parameters and derived quantities of any layer."""
    names = (name for layer in layers for name in layer.population.defined_names)
    return list(dict.fromkeys(names))


def choose_shared_scale(populations: Sequence[Population], name: str) -> Scale:
    """Return the axis scale of parameter `name` if all populations agree, or else "linear"."""
    scales = {
        choose_axis_scale(
            population.select_finite(name).get_column(name), population.priors.get(name)
        )
        for population in populations
    }
    return scales.pop() if len(scales) == 1 else "linear"


def make_parameter_axis(name: str, scale: Scale, values: ArrayLike) -> Json:
    return make_axis(name, max_length=32, **(make_log_axis(values) if scale == "log" else {}))


def plot_marginals(layers: Sequence[Layer], width: int) -> Figure:
    """Plot overlaid densities, one subplot per parameter, with priors and true values."""
    names = list_parameter_names(layers)
    if not names:
        return make_placeholder("There is no posterior to show.")
    grid = SubplotGrid(len(names), width, subplot_height=230 if len(names) <= 4 else 120)
    traces = []
    for index, name in enumerate(names):
        parameter_layers = [layer for layer in layers if name in layer.population.defined_names]
        populations = [layer.population for layer in parameter_layers]
        scale = choose_shared_scale(populations, name)
        curves = [
            layer.estimate_marginal(name, scale).compute_curve() for layer in parameter_layers
        ]
        true_values = {
            population.true_values[name]
            for population in populations
            if name in population.true_values
        }
        x_range = _compute_padded_range(
            np.concatenate([*(curve.x for curve in curves), list(true_values)]), scale
        )
        y_max = 1.06 * max(float(curve.y.max()) for curve in curves)

        x_axis = make_parameter_axis(name, scale, x_range)
        if scale == "integer" and x_range[1] - x_range[0] < 12:
            x_axis["dtick"] = 1
        y_axis = make_axis(_Y_TITLES[scale], range=[0, y_max], nticks=5)
        axis_refs = grid.add_subplot(index, x_axis, y_axis)

        priors = dict.fromkeys(
            population.priors[name] for population in populations if name in population.priors
        )
        for prior_index, prior in enumerate(priors):
            curve = compute_prior_curve(prior, x_range, scale)
            traces.append(
                {**axis_refs, **_make_prior_trace(curve), "uid": f"prior{index}-{prior_index}"}
            )
        traces += [
            {**axis_refs, **_make_density_trace(curve, layer.style, index, filled=len(layers) <= 4)}
            for layer, curve in zip(parameter_layers, curves, strict=True)
        ]
        traces += [
            {
                **axis_refs,
                **TRUE_VALUE_STYLE,
                **_DASHED_LINE_STYLE,
                "uid": f"truth{index}-{value_index}",
                "x": [x, x],
                "y": [0, y_max],
            }
            for value_index, x in enumerate(true_values)
        ]
    return grid.build_figure(traces, showlegend=True, bargap=0.15)


def _compute_padded_range(values: np.ndarray, scale: Scale) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if scale == "log":
        low = float(values[values > 0].min())
        factor = (high / low) ** 0.08
        return low / factor, high * factor
    margin = max(0.08 * (high - low), 2 if scale == "integer" else 0)
    return low - margin, high + margin


def _make_prior_trace(curve: Curve) -> Json:
    return {
        "name": "Prior",
        "legendgroup": "prior",
        "legendrank": 1001,
        "x": to_json_list(curve.x),
        "y": to_json_list(curve.y),
        "mode": "lines+markers" if curve.scale == "integer" else "lines",
        "line": {"color": NEUTRAL, "dash": "dot", "width": 1.6},
        "hoverinfo": "name",
    }


def _make_density_trace(curve: Curve, style: Style, subplot_index: int, filled: bool) -> Json:
    trace = {
        **style.make_trace(subplot_index),
        "x": to_json_list(curve.x),
        "y": to_json_list(curve.y),
    }
    trace["hovertemplate"] = "%{x:.4~g}: %{y:.3~g}"
    if curve.scale == "integer":
        del trace["line"]
        return trace | {"type": "bar", "marker": {"color": style.color}}
    fill = {"fill": "tozeroy", "fillcolor": add_opacity(style.color, 0.1)} if filled else {}
    return trace | fill | {"mode": "lines"}


def make_band_traces(
    band: Band,
    positions: Sequence[float],
    subplot_index: int,
    color: str,
    is_horizontal: bool = False,
) -> list[Json]:
    """Build the median and the 50% and 95% bands. If `is_horizontal`, values are on the x axis."""
    polygon_positions = [*positions, *reversed(positions)]
    components: list[tuple[str, Sequence[float], list[float], Json]] = [
        (
            "95% interval",
            polygon_positions,
            band.low95 + band.high95[::-1],
            _make_fill_style(color, 0.2),
        ),
        (
            "50% interval",
            polygon_positions,
            band.low50 + band.high50[::-1],
            _make_fill_style(color, 0.35),
        ),
        ("Median", positions, band.median, {"line": {"color": color}}),
    ]
    if len(positions) == 1:  # A polygon of zero width is invisible, so draw thick lines.
        components[0][3]["line"] = {"color": add_opacity(color, 0.3), "width": 12}
        components[1][3]["line"] = {"color": add_opacity(color, 0.5), "width": 12}
        components[2][3]["mode"] = "markers"
    return [
        {
            "name": name,
            "legendgroup": name,
            "uid": f"band{subplot_index}-{component_index}",
            "mode": "lines",
            "y" if is_horizontal else "x": list(trace_positions),
            "x" if is_horizontal else "y": values,
            **style,
        }
        for component_index, (name, trace_positions, values, style) in enumerate(components)
    ]


def _make_fill_style(color: str, opacity: float) -> Json:
    return {
        "fill": "toself",
        "fillcolor": add_opacity(color, opacity),
        "line": {"width": 0, "color": color},
        "hoveron": "points",
    }


def plot_credible_intervals(
    intervals: Intervals, last_population: Population, width: int
) -> Figure:
    if not intervals.parameters:
        return make_placeholder("There is no posterior to show.")
    bands = {n: b for n, b in intervals.parameters.items() if n in last_population.defined_names}
    grid = SubplotGrid(len(bands), width, subplot_height=190 if len(bands) <= 4 else 120)
    traces = []
    for index, (name, band) in enumerate(bands.items()):
        y_axis = make_parameter_axis(
            name, choose_shared_scale([last_population], name), band.low95 + band.high95
        )
        axis_refs = grid.add_subplot(index, make_generation_axis(len(intervals.t)), y_axis)
        traces += [
            trace | axis_refs for trace in make_band_traces(band, intervals.t, index, get_color(0))
        ]
        if name in last_population.true_values:
            line = {
                "x": [intervals.t[0], intervals.t[-1]],
                "y": [last_population.true_values[name]] * 2,
            }
            traces.append(
                {
                    **axis_refs,
                    **TRUE_VALUE_STYLE,
                    **_DASHED_LINE_STYLE,
                    **line,
                    "uid": f"truth{index}",
                }
            )
    return grid.build_figure(traces)
