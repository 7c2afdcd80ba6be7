"""Figures of predictive checks, coverage, and accuracy against cost."""

from collections.abc import Sequence
from typing import Literal

from abcboard_core.analysis.reports import Coverage, Predictive, Scoreboard
from abcboard_frontend.figures.layout import (
    Figure,
    SubplotGrid,
    make_axis,
    make_log_axis,
    make_placeholder,
)
from abcboard_frontend.figures.marginals import make_band_traces
from abcboard_frontend.figures.theme import NEUTRAL, Json, add_opacity, get_color
from abcboard_frontend.run_styles import Style, StyledRun

Accuracy = Literal["reference_distance", "error", "contraction"]

_ACCURACY_TITLES: dict[Accuracy, str] = {
    "reference_distance": "Distance to the reference",
    "error": "Error (prior sds)",
    "contraction": "Contraction from the prior",
}
_OBSERVED_TRACE = {"name": "Data", "legendgroup": "data", "legendrank": 1}


def plot_predictive(check: Predictive, width: int) -> Figure:
    """Plot bands over a series, or over a sample's distribution function with a scatter plot."""
    is_sample = check.kind == "sample"
    subplot_count = len(check.panels) + bool(check.cloud)
    if not subplot_count:
        return make_placeholder("The simulations have nothing to show.")
    grid = SubplotGrid(
        subplot_count, width, min_subplot_width=300 if is_sample else 480, subplot_height=240
    )
    position_axis, value_axis = ("y", "x") if is_sample else ("x", "y")
    traces = []
    for index, panel in enumerate(check.panels):
        # The distribution function of a single value is a vertical line, so its axis is hidden.
        is_vertical = is_sample and len({*panel.observed}) == len({*panel.band.median}) == 1
        axes = [
            make_axis(panel.x_name, visible=not is_vertical),
            make_axis(panel.name, max_length=32),
        ]
        if not is_sample and len(panel.x) <= 10 and panel.x == list(range(1, len(panel.x) + 1)):
            axes[0]["dtick"] = 1  # Plotly would put ticks between the row numbers.
        axis_refs = grid.add_subplot(index, *(axes[::-1] if is_sample else axes))
        bands = make_band_traces(panel.band, panel.x, index, get_color(0), is_sample)
        traces += [trace | axis_refs for trace in bands]
        traces += [
            {
                **axis_refs,
                "name": "Single simulations",
                "legendgroup": "draws",
                "uid": f"draw{index}-{draw_index}",
                "mode": "lines",
                "line": {"color": add_opacity(get_color(0), 0.35), "width": 0.7},
                "hoverinfo": "skip",
                position_axis: panel.x,
                value_axis: draw,
            }
            for draw_index, draw in enumerate(panel.draws[:5])
        ]
        style: Json = {"mode": "markers", "marker": {"size": 5.5}}
        if len(panel.x) > (30 if is_sample else 150):
            style = {"mode": "lines", "line": {"width": 1.6 if is_sample else 1}}
        data = {position_axis: panel.x, value_axis: panel.observed, "uid": f"data{index}"}
        traces.append({**axis_refs, **_OBSERVED_TRACE, **style, **data})
    if cloud := check.cloud:
        axis_refs = grid.add_subplot(
            subplot_count - 1, *(make_axis(name, max_length=32) for name in cloud.names)
        )
        simulated = {"name": "Simulated rows", "uid": "cloud", "hoverinfo": "skip"}
        for points, trace, marker in (
            (cloud.simulated, simulated, {"color": add_opacity(get_color(0), 0.3), "size": 4}),
            (cloud.observed, _OBSERVED_TRACE | {"uid": "rows"}, {"size": 4.5}),
        ):
            xy = {"x": [point[0] for point in points], "y": [point[1] for point in points]}
            traces.append({**axis_refs, **trace, **xy, "mode": "markers", "marker": marker})
    return grid.build_figure(traces)


def plot_coverage(check: Coverage, width: int) -> Figure:
    """Plot the empirical coverage of each credible level, with the 95% binomial band."""
    grid = SubplotGrid(1, width, subplot_height=320)
    percent_axis: Json = {"range": [0, 1.01], "tickformat": ".0%"}
    grid.add_subplot(
        0, make_axis("Credible level", **percent_axis), make_axis("Held the truth", **percent_axis)
    )
    traces: list[Json] = [
        {
            "name": "95% binomial band",
            "legendrank": 1001,
            "x": check.levels + check.levels[::-1],
            "y": check.low + check.high[::-1],
            "mode": "none",
            "fill": "toself",
            "fillcolor": add_opacity(NEUTRAL, 0.2),
            "hoverinfo": "skip",
        },
        {
            "name": "Calibrated",
            "legendrank": 1002,
            "x": [0, 1],
            "y": [0, 1],
            "mode": "lines",
            "line": {"dash": "dash", "width": 1.3},
            "hoverinfo": "skip",
        },
    ]
    traces += [
        Style.from_index(index, name).make_trace("held") | {"x": check.levels, "y": fractions}
        for index, (name, fractions) in enumerate(check.parameters.items())
    ]
    return grid.build_figure(traces)


def plot_accuracy(
    styled_runs: Sequence[StyledRun], scoreboard: Scoreboard, measure: Accuracy | None, width: int
) -> Figure:
    """Plot each generation's accuracy against its cost, by default for the first known measure."""
    curves = {score.run: score.curve for score in scoreboard.scores}
    available_metrics = [
        name
        for name in ([measure] if measure else _ACCURACY_TITLES)
        if any(value is not None for curve in curves.values() for value in getattr(curve, name))
    ]
    if not available_metrics:
        return make_placeholder(
            "Accuracy needs finished generations, and true values or a reference."
        )
    metric = available_metrics[0]
    y_axis = make_axis(
        _ACCURACY_TITLES[metric], rangemode="normal" if metric == "contraction" else "tozero"
    )
    grid = SubplotGrid(2, width, min_subplot_width=300, subplot_height=230)
    traces = []
    for index, (cost, title) in enumerate(
        [("simulations", "Simulations"), ("walltime_s", "Wall time (s)")]
    ):
        costs = [value for curve in curves.values() for value in getattr(curve, cost)]
        x_axis = make_axis(title, **make_log_axis(costs)) | (
            {"tickformat": "~s"} if index == 0 else {}
        )
        axis_refs = grid.add_subplot(index, x_axis, y_axis)
        traces += [
            {
                **styled_run.style.make_trace(cost),
                **axis_refs,
                "mode": "lines+markers",
                "x": getattr(curves[styled_run.run.id], cost),
                "y": getattr(curves[styled_run.run.id], metric),
                "hovertemplate": "%{y:.3~g} at %{x:,.4~r}",
            }
            for styled_run in styled_runs
            if styled_run.run.id in curves
        ]
    return grid.build_figure(traces, showlegend=True)
