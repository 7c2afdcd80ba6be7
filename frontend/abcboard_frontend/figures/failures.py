"""Where in the parameter space simulations failed."""

import numpy as np

from abcboard_core.analysis.failures import Failures
from abcboard_core.errors import ConflictError
from abcboard_core.spec.priors import LogNormalPrior, LogUniformPrior, Prior
from abcboard_frontend.figures.layout import (
    Figure,
    SubplotGrid,
    make_axis,
    make_log_axis,
    to_json_list,
)
from abcboard_frontend.figures.theme import NEUTRAL, get_color

_MAX_PARAMETER_COUNT = 24
_LABELS = {"non_finite": "NaN", "empty": "empty"}


def plot_failures(failures: Failures, priors: dict[str, Prior], width: int) -> Figure:
    """Plot a strip of sampled values for each status, below one for all proposals."""
    groups = [group for group in failures.groups if group.parameters]
    if not (groups and failures.proposals):
        raise ConflictError("No parameter values of failed simulations are stored.")
    strips = [("all", failures.proposals, NEUTRAL)] + [
        (_LABELS.get(group.cause, group.cause), group.parameters, get_color(index))
        for index, group in enumerate(groups)
    ]
    names, traces = list(failures.proposals)[:_MAX_PARAMETER_COUNT], []
    grid = SubplotGrid(len(names), width, subplot_height=36 * len(strips) + 20)
    y_axis = {
        "tickvals": list(range(len(strips))),
        "ticktext": [label for label, _, _ in strips],
        "range": [len(strips) - 0.5, -0.5],
        "fixedrange": True,
    }
    for index, name in enumerate(names):
        x_axis = make_axis(name)
        if isinstance(priors[name], LogNormalPrior | LogUniformPrior):
            x_axis |= make_log_axis(failures.proposals[name])
        axes = grid.add_subplot(index, x_axis, y_axis)
        for row, (label, columns, color) in enumerate(strips):
            jitter = np.random.default_rng(row).uniform(-0.3, 0.3, len(columns[name]))
            traces.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": label,
                    "x": columns[name],
                    "y": to_json_list((row + jitter).round(3)),
                    "marker": {"color": color, "size": 4, "opacity": 0.7},
                    "hovertemplate": "%{x:.4g}",
                    **axes,
                }
            )
    return grid.build_figure(traces, showlegend=False)
