"""Plots a prior or a data set for the launch form."""

import numpy as np

from abcboard_core.analysis.density import compute_prior_curve
from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.preview import find_time_column, get_series_advice
from abcboard_core.spec.priors import FixedPrior, Prior
from abcboard_frontend.figures.layout import (
    Figure,
    SubplotGrid,
    escape_label,
    make_axis,
    make_figure,
    make_log_axis,
    make_placeholder,
    to_json_list,
)
from abcboard_frontend.figures.theme import Json, add_opacity, get_color

_MAX_SUBPLOTS = 6
_MAX_POINTS = 2000


def plot_prior(prior: Prior) -> Figure:
    """Plot the prior as a thumbnail for its row of the form."""
    if isinstance(prior, FixedPrior):
        return make_placeholder("Known, and not inferred.")
    with np.errstate(all="ignore"):
        curve = compute_prior_curve(prior)
    trace: Json = {"x": to_json_list(curve.x), "y": to_json_list(curve.y), "hoverinfo": "skip"}
    if curve.scale == "integer":
        trace |= {"type": "bar", "marker": {"color": get_color(0)}}
    else:
        line = {"color": get_color(0), "width": 1.5}
        trace |= {"mode": "lines", "line": line, "fill": "tozeroy"}
        trace["fillcolor"] = add_opacity(get_color(0), 0.15)
    axis: Json = {"showgrid": False, "fixedrange": True, "automargin": False, "nticks": 5}
    if curve.scale == "log":
        axis |= make_log_axis(curve.x)
    return make_figure(
        [trace],
        height=64,
        margin={"l": 16, "r": 16, "t": 4, "b": 22},
        xaxis=axis,
        yaxis={"visible": False, "fixedrange": True, "rangemode": "tozero"},
    )


def plot_data(dataset: Dataset, width: int) -> Figure:
    """Plot lines for a series, histograms for a sample, and a heatmap for a 2-D array."""
    if dataset.table is not None and len(dataset.table) == 1:
        return _plot_single_row(dataset.table[0], list(dataset.fitted), width)
    columns = list(dataset.fitted.items())[:_MAX_SUBPLOTS]
    is_series = dataset.table is None or get_series_advice(dataset) is not None
    has_scatter = not is_series and len(columns) > 1
    grid = SubplotGrid(len(columns) + has_scatter, width, min_subplot_width=200, subplot_height=130)
    time_column = find_time_column(dataset)
    if time_column and not np.isfinite(dataset.arrays[time_column]).all():
        time_column = None  # an axis cannot show a steady state at t = inf, so plot against the row
    traces = []
    for index, (name, values) in enumerate(columns):
        if values.ndim > 1:
            trace, x_axis, y_axis = (
                _make_heatmap_trace(values),
                make_axis(name),
                make_axis("row", autorange="reversed"),
            )
        elif is_series:
            times = dataset.arrays[time_column] if time_column else np.arange(1.0, len(values) + 1)
            trace = _make_scatter_trace(
                times, values, "lines+markers" if len(values) <= 100 else "lines"
            )
            x_axis, y_axis = make_axis(time_column or "row"), make_axis(name)
        else:
            trace, x_axis, y_axis = (
                _make_histogram_trace(values),
                make_axis(name),
                make_axis("rows"),
            )
        traces.append(
            trace | {"name": escape_label(name)} | grid.add_subplot(index, x_axis, y_axis)
        )
    if has_scatter:
        (x_name, x_values), (y_name, y_values) = columns[:2]
        axes = grid.add_subplot(len(columns), make_axis(x_name), make_axis(y_name))
        traces.append(_make_scatter_trace(x_values, y_values, "markers") | {"name": ""} | axes)
    return grid.build_figure(traces, showlegend=False, bargap=0)


def _plot_single_row(values: Floats, names: list[str], width: int) -> Figure:
    grid = SubplotGrid(1, width, min_subplot_width=200, subplot_height=130)
    axes = grid.add_subplot(0, make_axis("column", type="category"), make_axis("value"))
    trace = {
        "x": list(map(escape_label, names)),
        "y": to_json_list(values),
        "mode": "markers",
        "name": "",
    }
    marker = {"color": get_color(0), "size": 8}
    return grid.build_figure([trace | {"marker": marker} | axes], showlegend=False)


def _make_scatter_trace(x: Floats, y: Floats, mode: str) -> Json:
    step = -(-len(x) // _MAX_POINTS)
    style = {"marker": {"color": get_color(0), "size": 4}, "line": {"width": 1.2}}
    return {"x": to_json_list(x[::step]), "y": to_json_list(y[::step]), "mode": mode, **style}


def _make_histogram_trace(values: Floats) -> Json:
    finite = values[np.isfinite(values)]
    centers, counts = np.unique(finite, return_counts=True)
    # Up to 40 distinct integers get one bar each.
    if len(centers) > 40 or (len(centers) > 1 and (centers != centers.round()).any()):
        bins = int(min(40, 2 * np.sqrt(len(finite))))
        low, high = centers[[0, -1]] / 2  # halved, so that the difference cannot overflow
        counts, edges = np.histogram((finite / 2 - low) / (high - low), bins, (0, 1))
        centers = 2 * (low + (high - low) * (edges[:-1] + 0.5 / bins))
    marker = {"color": get_color(0)}
    return {"type": "bar", "x": to_json_list(centers), "y": to_json_list(counts), "marker": marker}


def _make_heatmap_trace(values: Floats) -> Json:
    image = values.reshape(len(values), -1)
    row_step, column_step = (-(-size // 150) for size in image.shape)
    z = to_json_list(image[::row_step, ::column_step])
    return {
        "type": "heatmap",
        "z": z,
        "dx": column_step,
        "dy": row_step,
        "colorscale": "Viridis",
        "showscale": False,
    }
