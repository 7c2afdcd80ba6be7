"""Figures of joint posteriors: the pair plot and the corner plot."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from contourpy import contour_generator

from abcboard_core.analysis import density
from abcboard_core.analysis.density import (
    CONTOUR_MASSES,
    Marginal,
    estimate_joint_density,
    to_axis_scale,
)
from abcboard_core.analysis.population import Population
from abcboard_core.arrays import Floats
from abcboard_core.errors import NotFoundError
from abcboard_frontend.figures.layout import (
    Figure,
    compute_legend_height,
    deduplicate_legend,
    escape_label,
    make_figure,
    make_placeholder,
    to_json_list,
)
from abcboard_frontend.figures.marginals import (
    TRUE_VALUE_STYLE,
    Layer,
    choose_shared_scale,
    list_parameter_names,
    make_parameter_axis,
)
from abcboard_frontend.figures.theme import NEUTRAL, Json, add_opacity, get_color

MAX_CORNER_PARAMETERS = 20
_MAX_PLOTTED_PARTICLES = 1500
_LINE_BREAK = np.full((1, 2), np.nan)
_CROSS_MARKER_STYLE = {"mode": "markers", "marker": {"symbol": "x", "size": 9}}
_TOO_FEW_PARAMETERS_MESSAGE = "A joint posterior needs two parameters."
_CELL_PADDING = 0.04  # A fraction of the cell size in the corner plot, on each side.


def _compute_contours(x: Marginal, y: Marginal, bin_count: int) -> list[Floats]:
    """Return NaN-separated closed contours (n, 2) in axis units for each of CONTOUR_MASSES."""
    surface = estimate_joint_density(x, y, bin_count)
    # Zero padding at the grid's edges closes the contours that reach a prior's bound.
    grid_points = []
    for marginal in (x, y):
        edges = marginal.make_grid(bin_count)[0]
        grid_points.append(np.r_[edges[0], (edges[:-1] + edges[1:]) / 2, edges[-1]])
    generator = contour_generator(
        grid_points[0], grid_points[1], np.pad(surface.z, 1), line_type="ChunkCombinedNan"
    )
    contours = [generator.lines(level)[0][0] for level in surface.levels]
    return [_LINE_BREAK if points is None else np.asarray(points) for points in contours]


def _make_line_trace(points: Floats) -> Json:
    return {"x": to_json_list(points[:, 0]), "y": to_json_list(points[:, 1]), "mode": "lines"}


def plot_pair(layers: Sequence[Layer], x: str | None, y: str | None, width: int) -> Figure:
    """Plot the 50% and 95% contours of each posterior, and the particles of a single run."""
    names = list_parameter_names(layers)
    if len(names) < 2:
        return make_placeholder(
            _TOO_FEW_PARAMETERS_MESSAGE if names else "There is no posterior to show."
        )
    for name in (x, y):
        if name is not None and name not in names:
            raise NotFoundError(f"There is no parameter {name!r}.")
    x = x or next(name for name in names if name != y)
    y = y or next(name for name in names if name != x)
    layers = [
        Layer(finite, layer.style)
        for layer in layers
        if {x, y} <= set(layer.population.defined_names)
        and (finite := layer.population.select_finite(x, y)).weights.any()
    ]
    if x == y or not layers:
        return make_placeholder("Choose two different parameters of one model.")
    populations = [layer.population for layer in layers]
    scales = [choose_shared_scale(populations, name) for name in (x, y)]

    raw_layers = [layer for layer in layers if not layer.population.adjusted]
    traces = [_make_particle_trace(raw_layers[0], x, y)] if len(raw_layers) == 1 else []
    for layer in layers:
        marginals = layer.estimate_marginal(x, scales[0]), layer.estimate_marginal(y, scales[1])
        outer, _, inner = _compute_contours(*marginals, bin_count=64)
        for points, mass, line_width in ((inner, "50%", 2.2), (outer, "95%", 1)):
            coordinates = [
                10**column if scale == "log" else column
                for column, scale in zip(points.T, scales, strict=True)
            ]
            trace = layer.style.make_trace(mass[:2]) | _make_line_trace(
                np.column_stack(coordinates)
            )
            trace["line"]["width"] = line_width
            traces.append(trace | {"hovertemplate": f"{mass} of the posterior"})
    true_value_sets = [
        population.true_values
        for population in populations
        if {x, y} <= population.true_values.keys()
    ]
    if true_value_sets:
        points = np.unique([(values[x], values[y]) for values in true_value_sets], axis=0)
        traces.append(
            {**_make_line_trace(points), **TRUE_VALUE_STYLE, **_CROSS_MARKER_STYLE, "uid": "truth"}
        )
    return make_figure(
        deduplicate_legend(traces),
        showlegend=True,
        meta={"names": names},
        xaxis=make_parameter_axis(
            x, scales[0], np.concatenate([population.get_column(x) for population in populations])
        ),
        yaxis=make_parameter_axis(
            y, scales[1], np.concatenate([population.get_column(y) for population in populations])
        ),
        height=min(440, max(width, 300)) + compute_legend_height(traces, width),
    )


def _make_particle_trace(layer: Layer, x: str, y: str) -> Json:
    """Build a scatter trace of evenly thinned particles, with area proportional to weight."""
    population = layer.population
    subsample = slice(None, None, -(-len(population.weights) // _MAX_PLOTTED_PARTICLES))
    relative_weights = population.weights[subsample] * len(population.weights)
    return {
        **_make_line_trace(
            np.column_stack([population.get_column(x), population.get_column(y)])[subsample]
        ),
        "name": "Particles",
        "uid": "particles",
        "legendrank": 1001,
        "mode": "markers",
        "marker": {
            "color": add_opacity(layer.style.color, 0.35),
            "size": to_json_list(np.clip(4.5 * np.sqrt(relative_weights), 1.5, 24).round(1)),
            "line": {"width": 0},
        },
    }


def plot_corner(population: Population, width: int) -> Figure:
    """Plot all marginals and pairwise contours.

    Each cell is a unit square on one shared pair of axes, because Plotly takes seconds to render
    200 subplots.
    """
    all_marginals = density.estimate_marginals(population)
    names = list(all_marginals)[:MAX_CORNER_PARAMETERS]
    parameter_count = len(names)
    if parameter_count < 2:
        return make_placeholder(_TOO_FEW_PARAMETERS_MESSAGE)
    marginals = [all_marginals[name] for name in names]
    bin_count = 64 if parameter_count <= 5 else 40 if parameter_count <= 10 else 28
    axis_ranges = np.array([marginal.make_grid(bin_count)[0][[0, -1]] for marginal in marginals])

    def to_cell_fraction(index: int, values: Floats) -> Floats:
        """Map axis values of parameter `index` to [0, 1] within a cell."""
        low, high = axis_ranges[index]
        return np.asarray(_CELL_PADDING + (1 - 2 * _CELL_PADDING) * (values - low) / (high - low))

    def to_figure_coordinates(column: int, row: int, points: Floats) -> Floats:
        x, y = to_cell_fraction(column, points[:, 0]), to_cell_fraction(row, points[:, 1])
        return np.vstack(
            [np.column_stack([column + x, parameter_count - 1 - row + y]), _LINE_BREAK]
        )

    pairs = list(combinations(range(parameter_count), 2))
    regions = [
        [
            to_figure_coordinates(i, j, points)
            for points in _compute_contours(marginals[i], marginals[j], bin_count)
        ]
        for i, j in pairs
    ]
    frames = [
        to_figure_coordinates(
            i,
            j,
            np.column_stack([axis_ranges[i][[0, 1, 1, 0, 0]], axis_ranges[j][[0, 0, 1, 1, 0]]]),
        )
        for i, j in pairs
    ]
    diagonal = []
    for index, marginal in enumerate(marginals):
        positions, heights = _compute_marginal_outline(marginal, *axis_ranges[index])
        points = np.column_stack(
            [positions, axis_ranges[index, 0] + np.ptp(axis_ranges[index]) * heights]
        )
        diagonal.append(to_figure_coordinates(index, index, points))

    def make_trace(name: str, polylines: Sequence[Floats], **style: object) -> Json:
        return {
            **_make_line_trace(np.vstack(polylines).round(3)),
            "name": name,
            "hoverinfo": "skip",
            **style,
        }

    def make_fill_style(opacity: float, line_width: float) -> Json:
        fill_color = add_opacity(get_color(0), opacity)
        return {
            "fill": "toself",
            "fillcolor": fill_color,
            "line": {"color": get_color(0), "width": line_width},
        }

    frame_style = {"color": add_opacity(NEUTRAL, 0.4), "width": 1}
    traces = [
        make_trace("Frames", frames, line=frame_style, showlegend=False),
        make_trace("Marginals", diagonal, **make_fill_style(0.12, 1.4), showlegend=False),
    ]
    for level, (mass, opacity) in enumerate(zip(CONTOUR_MASSES, (0.16, 0.3, 0.6), strict=True)):
        traces.append(
            make_trace(
                f"{mass:.0%}",
                [contours[level] for contours in regions],
                **make_fill_style(opacity, 0),
            )
        )
    true_values = {
        index: float(to_axis_scale(np.array(population.true_values[name]), marginals[index].scale))
        for index, name in enumerate(names)
        if name in population.true_values
    }
    visible_indices = [
        index
        for index, value in true_values.items()
        if axis_ranges[index, 0] <= value <= axis_ranges[index, 1]
    ]
    crosses = [
        to_figure_coordinates(i, j, np.array([[true_values[i], true_values[j]]]))
        for i, j in combinations(visible_indices, 2)
    ]
    if crosses:
        marker = {"symbol": "x", "size": 8 if parameter_count <= 8 else 5}
        traces.append(make_trace("True value", crosses, mode="markers", marker=marker))

    figure_size_px = min(width, 280 + 90 * parameter_count)
    cell_size_px = (figure_size_px - 80) / parameter_count
    ticks = [
        [
            (float(to_cell_fraction(index, np.array(position))), label)
            for position, label in _choose_ticks(marginal, low, high, cell_size_px)
        ]
        for index, (marginal, (low, high)) in enumerate(zip(marginals, axis_ranges, strict=True))
    ]
    x_ticks = [(i + offset, label) for i in range(parameter_count) for offset, label in ticks[i]]
    y_ticks = [
        (parameter_count - 1 - i + offset, label)
        for i in range(1, parameter_count)
        for offset, label in ticks[i]
    ]
    titles = []
    for index, name in enumerate(names):
        font = {"size": 12 if cell_size_px >= 45 else 9}
        title = {"text": escape_label(name, max(4, int(cell_size_px / 7))), "font": font}
        titles.append(title | {"x": index + 0.5, "y": 0, "yref": "paper", "yshift": -36})
        if index:
            y_title_position = {
                "x": 0,
                "xref": "paper",
                "y": parameter_count - index - 0.5,
                "xshift": -58,
            }
            titles.append(title | y_title_position | {"textangle": -90})
    return make_figure(
        traces,
        xaxis=_make_corner_axis(parameter_count, x_ticks),
        yaxis=_make_corner_axis(parameter_count, y_ticks),
        annotations=titles,
        margin={"l": 62, "b": 44, "t": 34},
        height=figure_size_px,
    )


def _compute_marginal_outline(marginal: Marginal, low: float, high: float) -> tuple[Floats, Floats]:
    """Return the positions and heights of the density on [low, high], scaled to a peak of 1."""
    curve = marginal.compute_curve()
    positions, heights = to_axis_scale(curve.x, curve.scale), curve.y / curve.y.max()
    if curve.scale == "integer":
        positions = (positions[:, None] + [-0.4, -0.4, 0.4, 0.4]).ravel()
        heights = np.outer(heights, [0, 1, 1, 0]).ravel()
    in_range = (positions >= low) & (positions <= high)
    return np.pad(positions[in_range], 1, mode="edge"), np.pad(heights[in_range], 1)


def _choose_ticks(
    marginal: Marginal, low: float, high: float, cell_size_px: float
) -> list[tuple[float, str]]:
    """Return (position, label) for as many round values as fit in `cell_size_px`."""
    max_tick_count = min(4, int(cell_size_px // 42))
    if not max_tick_count:
        return []
    margin = 0.1 * (high - low)
    tick_range = np.array([low + margin, high - margin])
    use_decades = marginal.scale == "log" and np.ptp(tick_range) > 1
    if marginal.scale == "log" and not use_decades:
        tick_range = 10**tick_range
    unit = 10 ** np.floor(np.log10(np.ptp(tick_range) / max_tick_count))
    steps = np.array([1, 2, 5, 10, 20]) * unit
    if use_decades or marginal.scale == "integer":
        steps = np.maximum(steps, 1)
    candidates = [
        np.arange(np.ceil(tick_range[0] / step), tick_range[1] // step + 1) * step + 0
        for step in steps
    ]
    values = next(ticks for ticks in candidates if len(ticks) <= max_tick_count)
    dense_candidates = [ticks for ticks in candidates if len(ticks) > max_tick_count]
    # At least two ticks are needed to show the scale.
    if len(values) < 2 <= max_tick_count and dense_candidates:
        values = dense_candidates[-1][[0, -1]]
    values = 10**values if use_decades else values
    return [
        (float(position), f"{value:g}".replace("-", "\N{MINUS SIGN}"))
        for position, value in zip(to_axis_scale(values, marginal.scale), values, strict=True)
    ]


def _make_corner_axis(parameter_count: int, ticks: list[tuple[float, str]]) -> Json:
    return {
        "range": [0, parameter_count],
        "tickmode": "array",
        "tickvals": [position for position, _ in ticks],
        "ticktext": [label for _, label in ticks],
        "tickangle": 0,
        "tickfont": {"size": 10},
        "showgrid": False,
        "showline": False,
    }
