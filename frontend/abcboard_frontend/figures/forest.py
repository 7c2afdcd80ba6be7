"""The forest plot: each run's median and credible intervals, with a row for each run."""

from collections.abc import Sequence

from abcboard_core.analysis.summary import compute_band_quantiles
from abcboard_frontend.figures.layout import Figure, SubplotGrid, escape_label, to_json_list
from abcboard_frontend.figures.marginals import (
    Layer,
    choose_shared_scale,
    list_parameter_names,
    make_parameter_axis,
)
from abcboard_frontend.figures.theme import Json, get_color

_CHARACTER_WIDTH_PX = 6.5


def plot_forest(layers: Sequence[Layer], labels: Sequence[str], width: int) -> Figure:
    """Plot one subplot per parameter and derived quantity. `labels` name the rows."""
    names = list_parameter_names(layers)
    max_length = min(max(map(len, labels)), max(14, width // 24))
    label_width = round(20 + _CHARACTER_WIDTH_PX * max_length)
    grid = SubplotGrid(
        len(names),
        max(width - label_width + 60, 200),
        min_subplot_width=190,
        subplot_height=30 + (24 if len(layers) <= 30 else 15) * len(layers),
        gap_width=30,
    )
    quantiles = [compute_band_quantiles(layer.population) for layer in layers]
    traces: list[Json] = []
    for index, name in enumerate(names):
        rows = [row for row, by_name in enumerate(quantiles) if name in by_name]
        bands = [to_json_list(quantiles[row][name]) for row in rows]
        scale = choose_shared_scale([layers[row].population for row in rows], name)
        y_axis = {
            "tickvals": list(range(len(layers))),
            "ticktext": [escape_label(label, max_length) for label in labels],
            "showticklabels": index % grid.column_count == 0,
            "range": [len(layers) - 0.5, -0.5],
            "ticks": "",
            "ticklabelstandoff": 6,
        }
        axis_refs = grid.add_subplot(index, make_parameter_axis(name, scale, bands), y_axis)
        for title, low, high, line_width in (
            ("95% interval", 0, 4, 1.5),
            ("50% interval", 1, 3, 5),
        ):
            traces.append(
                axis_refs
                | {"name": title, "legendgroup": title, "uid": f"interval{index}-{low}"}
                | {"mode": "lines", "line": {"color": get_color(0), "width": line_width}}
                | {"x": [x for band in bands for x in (band[low], band[high], None)]}
                | {"y": [y for row in rows for y in (row, row, None)], "hoverinfo": "skip"}
            )
        traces.append(
            axis_refs
            | {"name": "Median", "legendgroup": "median", "uid": f"median{index}"}
            | {"mode": "markers", "marker": {"size": 8}, "customdata": bands}
            | {"x": [band[2] for band in bands], "y": rows}
            | {"hovertemplate": "%{x:.4~g} (%{customdata[0]:.4~g} to %{customdata[4]:.4~g})"}
        )
    figure = grid.build_figure(traces, showlegend=True)
    figure.layout["margin"]["l"] = label_width
    return figure
