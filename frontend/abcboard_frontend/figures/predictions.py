"""The figure of predictions: each scenario's median and bands, over the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abcboard_core.analysis.predictions import Prediction, format_design
from abcboard_core.analysis.predictive import MAX_PANELS
from abcboard_core.analysis.summary import Band
from abcboard_core.dataset import Dataset
from abcboard_frontend.figures.layout import (
    Figure,
    SubplotGrid,
    escape_label,
    make_axis,
    to_json_list,
)
from abcboard_frontend.figures.marginals import make_band_traces
from abcboard_frontend.figures.theme import Json, get_color

Design = dict[str, list[float | str]]


@dataclass(frozen=True)
class _RowLayout:
    """How the rows of a design are assigned to the horizontal axis and to subplots."""

    x_name: str | None
    """None plots against the row number."""
    group_names: list[str]

    def group_rows(self, design: Design, row_count: int) -> dict[str, list[tuple[float, int]]]:
        """Map each group's label to its (x, row) pairs, sorted. An infinite x is left out."""
        has_design = all(len(column) == row_count for column in design.values())
        groups: dict[str, list[tuple[float, int]]] = {}
        for row in range(row_count):
            x = design[self.x_name][row] if self.x_name and has_design else row + 1
            values = [(name, design[name][row]) for name in self.group_names if has_design]
            label = "".join(f", {n} = {v if isinstance(v, str) else f'{v:g}'}" for n, v in values)
            if not isinstance(x, str):
                groups.setdefault(label, []).append((x, row))
        return {label: sorted(rows) for label, rows in groups.items()}


def _choose_layout(designs: Sequence[Design]) -> _RowLayout:
    """Plot against the numeric column with the most values. Others group rows that share an x."""
    counts = {
        name: len({v for design in designs for v in design[name] if not isinstance(v, str)})
        for name in designs[0]
    }
    x_name = max(filter(counts.get, counts), key=counts.__getitem__, default=None)
    if x_name is None or all(len({*design[x_name]}) == len(design[x_name]) for design in designs):
        return _RowLayout(x_name, [])
    group_names = [
        name
        for name in counts
        if name != x_name and any(1 < len({*d[name]}) <= MAX_PANELS for d in designs)
    ]
    return _RowLayout(x_name, group_names)


def plot_predictions(
    predictions: Sequence[tuple[str, Prediction]], data: Dataset, width: int
) -> Figure:
    """Plot one subplot per output and group of rows, with one color per labeled scenario."""
    data_design = format_design({name: data.arrays[name] for name in data.design})
    layout = _choose_layout([*(each.design for _, each in predictions), data_design])
    subplots: dict[tuple[str, str], list[Json]] = {}
    for index, (label, prediction) in enumerate(predictions):
        for name, band in prediction.outputs.items():
            columns = [band.lower, band.lower50, band.median, band.upper50, band.upper]
            quantiles = np.array(columns, dtype=float)
            for group, pairs in layout.group_rows(prediction.design, len(band.median)).items():
                pairs = [(x, row) for x, row in pairs if band.median[row] is not None]
                selected = Band.from_quantiles(quantiles[:, [row for _, row in pairs]])
                traces = make_band_traces(selected, [x for x, _ in pairs], index, get_color(index))
                style = {"name": escape_label(label), "legendgroup": f"scenario{index}"}
                # The median comes first, so that it represents its scenario in the legend.
                subplots.setdefault((name, group), []).extend(t | style for t in traces[::-1])
    keys = list(subplots)[:MAX_PANELS]
    grid = SubplotGrid(
        len(keys), width, min_subplot_width=320, subplot_height=300 if len(keys) == 1 else 220
    )
    traces = []
    for index, (name, group) in enumerate(keys):
        axis_refs = grid.add_subplot(
            index, make_axis(layout.x_name or "Row"), make_axis(name + group, max_length=36)
        )
        observed = data.fitted[name].ravel()
        pairs = layout.group_rows(data_design, len(observed)).get(group, [])
        data_trace = {
            "name": "Data",
            "legendgroup": "data",
            "legendrank": 1001,
            "uid": "data",
            "mode": "markers",
            "marker": {"size": 5.5 if len(pairs) < 150 else 2.5},
            "x": [x for x, _ in pairs],
            "y": to_json_list(observed[[row for _, row in pairs]]),
        }
        traces += [
            trace | axis_refs | {"uid": f"{trace['uid']}-{index}"}
            for trace in [*subplots[name, group], data_trace]
        ]
    return grid.build_figure(traces, showlegend=True)
