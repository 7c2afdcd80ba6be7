"""Figures of thresholds, efficiency, wall time and model probabilities by generation."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.spec.distances import format_distance_label
from abcboard_frontend.figures.layout import (
    Figure,
    SubplotGrid,
    compute_legend_height,
    escape_label,
    make_axis,
    make_figure,
    make_generation_axis,
    make_log_axis,
    make_placeholder,
    to_json_list,
)
from abcboard_frontend.figures.theme import NEUTRAL, Json, add_opacity, get_color
from abcboard_frontend.formats import disambiguate_names
from abcboard_frontend.run_styles import StyledRun

XAxis = Literal["generation", "simulations", "seconds"]

_NO_GENERATIONS_MESSAGE = "No generation has finished."


def _is_neural(run: Run) -> bool:
    return run.spec is not None and run.spec.scheme == "neural"


def _get_x_values(run: Run, x_quantity: XAxis) -> list[float]:
    """Return each generation's index, or its cumulative cost with calibration and reuse."""
    if x_quantity == "generation":
        return [generation.t for generation in run.generations]
    if x_quantity == "simulations":
        return to_json_list(
            run.reused_simulations
            + run.calibration_simulations
            + np.cumsum([g.simulations for g in run.generations])
        )
    return to_json_list(run.calibration_s + np.cumsum([g.walltime_s for g in run.generations]))


def _make_x_axis(x_quantity: XAxis, runs: Sequence[Run]) -> Json:
    if x_quantity == "generation":
        return make_generation_axis(max(len(run.generations) for run in runs))
    if x_quantity == "simulations":
        return make_axis("Simulations", rangemode="tozero", tickformat="~s")
    return make_axis("Wall time (s)", rangemode="tozero")


def plot_thresholds(styled_runs: Sequence[StyledRun], x_quantity: XAxis, width: int) -> Figure:
    """Plot epsilon by generation, with one subplot per distance because their units differ.

    Neural runs share a subplot of how far each round moved the posterior.
    """
    runs_by_distance: dict[object, list[StyledRun]] = {}
    for styled_run in styled_runs:
        run = styled_run.run
        if run.status in ENDED_STATUSES and not run.generations:
            continue
        distance_key: object = (
            (run.spec.distance.model_dump_json(), run.data_digest) if run.spec else run.id
        )
        # Each analysis of a script defines its own summary statistics and distance.
        if run.spec and run.spec.analysis is not None:
            distance_key = (distance_key, run.spec.model, run.spec.analysis)
        distance_key = "neural" if _is_neural(run) else distance_key
        runs_by_distance.setdefault(distance_key, []).append(styled_run)
    if not runs_by_distance:
        return make_placeholder(_NO_GENERATIONS_MESSAGE)
    grid = SubplotGrid(
        len(runs_by_distance),
        width,
        min_subplot_width=250,
        subplot_height=220 if len(runs_by_distance) == 1 else 160,
    )
    x_axis = _make_x_axis(x_quantity, [styled_run.run for styled_run in styled_runs])
    traces = []
    for index, group in enumerate(runs_by_distance.values()):
        spec = group[0].run.spec
        label = (
            format_distance_label(spec.distance)
            if spec and spec.analysis is None
            else group[0].label
        )
        epsilons = [g.epsilon for styled_run in group for g in styled_run.run.generations]
        is_neural = _is_neural(group[0].run)
        symbol = "Temperature" if spec and spec.scheme == "importance" else "ε"
        title = f"{symbol}, {label}" if symbol == "ε" or len(runs_by_distance) > 1 else symbol
        y_axis = make_axis(
            "Posterior change (sds)" if is_neural else title,
            max_length=30,
            showticklabels=bool(epsilons),
            **({"rangemode": "tozero"} if 0 in epsilons else make_log_axis(epsilons)),
        )
        axis_refs = grid.add_subplot(index, x_axis | ({"matches": "x"} if index else {}), y_axis)
        traces += [
            {
                **styled_run.style.make_trace("epsilon"),
                **axis_refs,
                "mode": "lines+markers",
                "x": _get_x_values(styled_run.run, x_quantity),
                "y": [generation.epsilon for generation in styled_run.run.generations],
                "hovertemplate": ("%{y:.2~g} sd" if is_neural else symbol + " = %{y:.4~g}")
                + " at %{x:,.6~r}",
            }
            for styled_run in group
        ]
    return grid.build_figure(traces, showlegend=len(styled_runs) > 1)


def plot_efficiency(run: Run, width: int) -> Figure:
    """Plot the acceptance rate and the effective sample size by generation."""
    if not run.generations:
        return make_placeholder(_NO_GENERATIONS_MESSAGE)
    acceptance_rates = to_json_list(
        [generation.acceptance_rate or np.nan for generation in run.generations]
    )
    ess_values = [generation.ess for generation in run.generations]
    metrics: list[tuple[str, list[float], Json]] = [
        (
            "Acceptance rate",
            acceptance_rates,
            make_log_axis(acceptance_rates) | {"tickformat": ".2~p"},
        ),
        ("Effective sample size", ess_values, {"rangemode": "tozero", "hoverformat": ",.0f"}),
    ]
    if not any(generation.acceptance_rate for generation in run.generations):
        del metrics[0]
    grid = SubplotGrid(len(metrics), width, min_subplot_width=240, subplot_height=220)
    traces = [
        {
            **grid.add_subplot(index, make_generation_axis(len(values)), make_axis(title, **axis)),
            "name": title,
            "mode": "lines+markers",
            "line": {"color": get_color(0)},
            "x": _get_x_values(run, "generation"),
            "y": values,
        }
        for index, (title, values, axis) in enumerate(metrics)
    ]
    return grid.build_figure(traces, showlegend=False)


def plot_time_breakdown(run: Run) -> Figure:
    """Plot each generation's wall time, split into model, distance and overhead."""
    if not run.generations:
        return make_placeholder(_NO_GENERATIONS_MESSAGE)
    total_s, model_s, distance_s = np.array(
        [(g.walltime_s, g.model_s or 0, g.distance_s or 0) for g in run.generations]
    ).T
    components = [
        ("Model", model_s, get_color(0)),
        ("Features" if _is_neural(run) else "Distance", distance_s, get_color(1)),
    ]
    if model_s.any() or distance_s.any():
        remainder_name = "Training" if _is_neural(run) else "The rest"
        components.append((remainder_name, np.maximum(total_s - model_s - distance_s, 0), NEUTRAL))
    else:
        components = [("Wall time", total_s, get_color(0))]
    traces = [
        {
            "type": "bar",
            "name": f"{name} {seconds.sum() / (total_s.sum() or 1):.0%}",
            "x": _get_x_values(run, "generation"),
            "y": to_json_list(seconds),
            "marker": {"color": color},
            "hovertemplate": "%{y:.3~r} s",
        }
        for name, seconds, color in components
    ]
    return make_figure(
        traces,
        barmode="stack",
        xaxis=make_generation_axis(len(total_s)),
        yaxis=make_axis("Wall time (s)"),
        height=316,
    )


def plot_walltime(styled_runs: Sequence[StyledRun], width: int) -> Figure:
    """Plot one bar per run, with one segment per generation."""
    traces = []
    for row, styled_run in enumerate(styled_runs):
        run = styled_run.run
        stages = [("Calibration", run.calibration_s)] if run.calibration_s else []
        stages += [(f"Generation {g.t}", g.walltime_s) for g in run.generations]
        seconds = np.array([stage[1] for stage in stages])
        opacities = np.linspace(1, 0.4, len(stages))[::-1]
        traces.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": escape_label(styled_run.label),
                "y": [row] * len(stages),
                "x": to_json_list(seconds),
                "base": to_json_list(np.cumsum(seconds) - seconds),
                "customdata": [f"{name}: {value:.3g} s" for name, value in stages],
                "hovertemplate": "%{customdata}",
                "width": 0.68,
                "marker": {
                    "color": [add_opacity(styled_run.style.color, opacity) for opacity in opacities]
                },
            }
        )
    y_axis = {
        "tickvals": list(range(len(styled_runs))),
        "ticktext": [
            escape_label(styled_run.label, max(14, width // 18)) for styled_run in styled_runs
        ],
        "range": [len(styled_runs) - 0.5, -0.5],
        "showgrid": False,
        "ticks": "",
        "ticksuffix": " ",
    }
    return make_figure(
        traces,
        barmode="overlay",
        showlegend=False,
        xaxis=make_axis("Wall time (s)", rangemode="tozero"),
        yaxis=y_axis,
        height=max(80 + 26 * len(styled_runs), min(460, 80 + 90 * len(styled_runs))),
    )


def plot_model_probabilities(run: Run, width: int) -> Figure:
    generations = [generation for generation in run.generations if generation.model_probabilities]
    if not generations:
        return make_placeholder(
            _NO_GENERATIONS_MESSAGE if len(run.model_names) > 1 else "The run has one model."
        )
    probabilities = np.array([generation.model_probabilities for generation in generations])
    traces = [
        {
            "type": "bar",
            "uid": f"model{index}",
            "name": escape_label(name),
            "x": [generation.t for generation in generations],
            "y": to_json_list(probabilities[:, index]),
            "marker": {"color": get_color(index)},
            "hovertemplate": "%{y:.1%}",
        }
        for index, name in enumerate(disambiguate_names(run.model_names))
    ]
    return make_figure(
        traces,
        barmode="stack",
        xaxis=make_generation_axis(len(generations)),
        yaxis=make_axis("Posterior probability", range=[0, 1], tickformat=".0%"),
        height=260 + compute_legend_height(traces, width),
    )
