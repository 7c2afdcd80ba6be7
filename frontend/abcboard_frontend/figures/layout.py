"""Layout helpers shared by all figures: label escaping, axes, legends and subplot grids."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from abcboard_frontend.figures.theme import NEUTRAL, TEMPLATES, Json

# Plotly interprets HTML tags in all text, %{...} in templates, and $...$ if MathJax is loaded.
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;", "$": "&#36;"})

_LOG_AXIS: Json = {"type": "log", "tickformat": ".4~g", "nticks": 6}
"""A log axis whose tick labels show full values, not only the leading digit."""


class Figure(BaseModel):
    """A Plotly figure, accepted unchanged by `plotly.io.show` and `Plotly.react`."""

    data: list[Json]
    layout: Json


def escape_label(label: str, max_length: int = 60) -> str:
    """Truncate `label` to `max_length` characters and escape Plotly's markup."""
    return (label if len(label) <= max_length else f"{label[: max_length - 1]}…").translate(
        _HTML_ENTITIES
    )


def to_json_list(values: ArrayLike) -> list[Any]:
    """Convert to nested lists. Non-finite values become None, which breaks a Plotly line."""
    array = np.asarray(values, dtype=float)
    result: list[Any] = np.where(np.isfinite(array), array, np.array(None)).tolist()
    return result


def make_figure(data: Sequence[Json], **layout: Any) -> Figure:
    """Build a figure with the light template. The pages replace it in the dark theme."""
    return Figure(data=list(data), layout={"template": TEMPLATES["light"], "height": 320, **layout})


def make_placeholder(message: str) -> Figure:
    """Build an empty figure that shows `message`."""
    hidden_axis = {"visible": False}
    annotation = {
        "text": escape_label(message, 300),
        "xref": "paper",
        "yref": "paper",
        "font": {"color": NEUTRAL},
    }
    return make_figure(
        [], xaxis=hidden_axis, yaxis=hidden_axis, annotations=[annotation], meta={"empty": message}
    )


def make_axis(title: str, max_length: int = 60, **axis: Any) -> Json:
    """Build an axis with an escaped title."""
    return {"title": {"text": escape_label(title, max_length)}, **axis}


def make_log_axis(values: ArrayLike) -> Json:
    """Build a log axis with ticks spaced for the range of `values`, instead of nine per decade."""
    array = np.asarray(values, dtype=float)
    log_values = np.log10(array[np.isfinite(array) & (array > 0)])
    decades = float(np.ptp(log_values)) if log_values.size else 0
    if decades < 0.7:
        return _LOG_AXIS | {"nticks": 5}
    return _LOG_AXIS | {"dtick": "D2" if decades < 2.5 else math.ceil(decades / 6)}


def make_generation_axis(generation_count: int) -> Json:
    return make_axis("Generation") | ({"dtick": 1} if generation_count <= 10 else {})


def deduplicate_legend(traces: Sequence[Json]) -> list[Json]:
    """Set `showlegend` on only the first trace of each legend group."""
    first_by_group: dict[str, Json] = {}
    return [
        trace | {"showlegend": first_by_group.setdefault(trace["legendgroup"], trace) is trace}
        if "legendgroup" in trace
        else trace
        for trace in traces
    ]


def compute_legend_height(traces: Sequence[Json], width: int) -> int:
    """Estimate the height in pixels of a horizontal legend above the figure."""
    entry_widths = [50 + 6.2 * len(name) for name in {trace.get("name", "") for trace in traces}]
    if sum(entry_widths) < width - 60:
        return 40
    # In a wrapped legend, each column is as wide as the widest entry.
    return 20 + 20 * math.ceil(len(entry_widths) / max(1, (width - 60) // max(entry_widths)))


class SubplotGrid:
    """A row-major grid of subplots, with gaps of a fixed size in pixels."""

    def __init__(
        self,
        subplot_count: int,
        width: int,
        min_subplot_width: int = 280,
        subplot_height: int = 190,
        gap_width: int = 76,
    ) -> None:
        """All sizes are in pixels. `width` is the width of the whole figure."""
        self.row_count = math.ceil(
            subplot_count / max(1, min(subplot_count, width // min_subplot_width))
        )
        self.column_count = math.ceil(subplot_count / self.row_count)
        self._width = width
        self._gap = (
            gap_width / max(width - 60, 200),
            66 / (self.row_count * (subplot_height + 66) - 66),
        )
        # automargin makes Plotly render twice, which is too slow for many subplots.
        self._has_fixed_margins = subplot_count > 4
        self._axes: Json = {}
        self._height = self.row_count * (subplot_height + 66) - 22

    def add_subplot(self, index: int, x_axis: Json, y_axis: Json) -> Json:
        """Set the axes of subplot `index`, and return the axis references for its traces."""
        row, column = divmod(index, self.column_count)
        left, right = _compute_domain(column, self.column_count, self._gap[0])
        bottom, top = _compute_domain(self.row_count - 1 - row, self.row_count, self._gap[1])
        suffix = str(index + 1) if index else ""
        x_axis, y_axis = (
            {"automargin": not self._has_fixed_margins, **axis} for axis in (x_axis, y_axis)
        )
        self._axes[f"xaxis{suffix}"] = {"domain": [left, right], "anchor": f"y{suffix}", **x_axis}
        self._axes[f"yaxis{suffix}"] = {"domain": [bottom, top], "anchor": f"x{suffix}", **y_axis}
        return {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}

    def build_figure(self, traces: Sequence[Json], **layout: Any) -> Figure:
        """Build the figure, with a legend above it unless `showlegend` is false."""
        top_margin = (
            compute_legend_height(traces, self._width) if layout.get("showlegend", True) else 26
        )
        margin = {"t": top_margin, "l": 72} if self._has_fixed_margins else {"t": top_margin}
        dimensions = {"height": self._height + top_margin, "margin": margin}
        return make_figure(deduplicate_legend(traces), **self._axes | dimensions | layout)


def _compute_domain(index: int, count: int, gap: float) -> tuple[float, float]:
    """Return the paper coordinates (start, end) of row or column `index` of `count`."""
    size = (1 - gap * (count - 1)) / count
    start = index * (size + gap)
    return round(start, 5), min(1, round(start + size, 5))
