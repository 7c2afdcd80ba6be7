"""Renders the figures of this package as PDF or SVG with Matplotlib, which needs no browser.

It supports the subset of Plotly's schema that those figures use.
"""

import html
import io
import re
import threading
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from abcboard_core.figure_names import VectorFormat
from abcboard_frontend.figures.layout import Figure
from abcboard_frontend.figures.theme import TEMPLATES, Json

_PIXELS_PER_INCH = 96
_POINTS_PER_PIXEL = 72 / _PIXELS_PER_INCH
_TEMPLATE = TEMPLATES["light"]["layout"]
_INK = _TEMPLATE["font"]["color"]
_DASHES = {"solid": "-", "dash": "--", "dot": ":"}
_STYLE: Any = {
    "font.size": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "text.parse_math": False,  # Users' names may contain dollar signs.
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "abcboard",
}
_STYLE_LOCK = threading.Lock()  # Matplotlib's settings are global.


def render_vector(figure: Figure, width: int, file_format: VectorFormat) -> bytes:
    """Render `figure`, which was laid out for `width` pixels, at 96 pixels per inch."""
    layout, content = figure.layout, io.BytesIO()
    with _STYLE_LOCK, matplotlib.rc_context(_STYLE):
        canvas = Canvas(figsize=(width / _PIXELS_PER_INCH, layout["height"] / _PIXELS_PER_INCH))
        suffixes = [key.removeprefix("xaxis") for key in layout if key.startswith("xaxis")]
        subplots = {suffix: _add_subplot(canvas, layout, suffix, width) for suffix in suffixes}
        legend_items = []
        for suffix, axes in subplots.items():
            traces = [trace for trace in figure.data if trace.get("xaxis", "x") == f"x{suffix}"]
            legend_items += _draw_traces(axes, traces, layout.get("barmode", "group"))
            _format_axis(axes, "x", layout[f"xaxis{suffix}"])
            _format_axis(axes, "y", layout[f"yaxis{suffix}"])
        for annotation in layout.get("annotations", []):
            _draw_annotation(subplots[""], annotation)
        if layout.get("showlegend", len(legend_items) > 1) and legend_items:
            _draw_legend(canvas, legend_items, width, subplots)
        canvas.savefig(content, format=file_format, bbox_inches="tight", pad_inches=0.05)
    return content.getvalue()


def _add_subplot(canvas: Canvas, layout: Json, suffix: str, width: int) -> Axes:
    margin = _TEMPLATE["margin"] | layout.get("margin", {})
    x_axis, y_axis = layout[f"xaxis{suffix}"], layout[f"yaxis{suffix}"]
    left, right = np.interp(
        x_axis.get("domain", [0, 1]), [0, 1], [margin["l"] / width, 1 - margin["r"] / width]
    )
    height = layout["height"]
    bottom, top = np.interp(
        y_axis.get("domain", [0, 1]), [0, 1], [margin["b"] / height, 1 - margin["t"] / height]
    )
    axes = canvas.add_axes((left, bottom, right - left, top - bottom))
    axes.set_xscale("log" if x_axis.get("type") == "log" else "linear")
    axes.set_yscale("log" if y_axis.get("type") == "log" else "linear")
    if "matches" in x_axis:
        axes.sharex(canvas.axes[0])
    return axes


def _parse_color(color: Any) -> Any:
    if isinstance(color, list):
        return [_parse_color(each) for each in color]
    if match := re.fullmatch(r"rgba\((.*)\)", color or ""):
        *channels, opacity = map(float, match[1].split(","))
        return (*(channel / 255 for channel in channels), opacity)
    return color or _INK


def _draw_traces(axes: Axes, traces: list[Json], bar_mode: str) -> list[tuple[Json, Any]]:
    """Draw `traces`, and return those of the legend, each with its artist."""
    bars = [trace for trace in traces if trace.get("type") == "bar"]
    legend_items, stack_height = [], np.zeros(())
    for trace in traces:
        x, y = (np.array(trace[key], dtype=float) for key in "xy")
        color = _parse_color(trace.get("marker", {}).get("color"))
        artist: Any
        if trace.get("type") != "bar":
            artist = _draw_scatter(axes, trace, x, y)
        elif trace.get("orientation") == "h":
            artist = axes.barh(y, x, trace["width"], trace["base"], color=color, edgecolor="white")
        elif bar_mode == "stack":
            artist = axes.bar(x, y, bottom=stack_height, color=color)
            stack_height = stack_height + y
        else:
            bar_width = 0.85 / len(bars)
            offset = (bars.index(trace) - (len(bars) - 1) / 2) * bar_width
            artist = axes.bar(x + offset, y, bar_width, color=color)
        if trace.get("name") and trace.get("showlegend", True) and artist is not None:
            legend_items.append((trace, artist))
    return legend_items


def _draw_scatter(axes: Axes, trace: Json, x: Any, y: Any) -> Any:
    """Return the artist that best represents the trace in a legend."""
    line, marker, mode = trace.get("line", {}), trace.get("marker", {}), trace.get("mode", "lines")
    line_color, line_width = _parse_color(line.get("color")), line.get("width", 2)
    artist: Any = None
    if trace.get("fill") == "tozeroy":
        axes.fill_between(x, y, color=_parse_color(trace["fillcolor"]), linewidth=0)
    elif trace.get("fill") == "toself":
        points = np.column_stack([x, y])
        for part in np.split(points, np.flatnonzero(np.isnan(points).any(axis=1))):
            if len(polygon := part[~np.isnan(part).any(axis=1)]):
                (artist,) = axes.fill(*polygon.T, facecolor=_parse_color(trace["fillcolor"]), lw=0)
    if "markers" in mode:
        artist = axes.scatter(
            x,
            y,
            np.square(np.array(marker.get("size", 6)) * _POINTS_PER_PIXEL),
            color=_parse_color(marker.get("color", line.get("color"))),
            marker="X" if marker.get("symbol") == "x" else "o",
            linewidths=0,
            zorder=2,
        )
    if "lines" in mode and line_width:
        (artist,) = axes.plot(
            x,
            y,
            color=line_color,
            linewidth=line_width * _POINTS_PER_PIXEL,
            linestyle=_DASHES[line.get("dash", "solid")],
            solid_capstyle="butt",
        )
    return artist


def _format_axis(axes: Axes, direction: str, settings: Json) -> None:
    axis = axes.xaxis if direction == "x" else axes.yaxis
    set_limits: Any = axes.set_xlim if direction == "x" else axes.set_ylim
    is_log, tick_format = settings.get("type") == "log", settings.get("tickformat", "")
    if "range" in settings:
        set_limits(np.power(10.0, settings["range"]) if is_log else settings["range"])
    elif settings.get("rangemode") == "tozero":
        set_limits(min(0, axis.get_data_interval()[0]), None)
    axis.set_label_text(html.unescape(settings.get("title", {}).get("text", "")))
    if "tickvals" in settings:
        axis.set_ticks(settings["tickvals"], [*map(html.unescape, settings["ticktext"])])
    elif is_log:
        decades = np.ptp(np.log10(axis.get_view_interval()))
        multiples = [1.0, 2.0, 5.0] if decades < 2.5 else [1.0]
        is_narrow = decades < 0.7
        axis.set_major_locator(
            ticker.MaxNLocator(4) if is_narrow else ticker.LogLocator(subs=multiples, numticks=6)
        )
        axis.set_major_formatter(lambda value, _: f"{value:.4g}")
        axis.set_minor_formatter(ticker.NullFormatter())
    else:
        is_integer = settings.get("dtick") == 1
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_integer))
    if tick_format.endswith(("%", "p")):
        axis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    elif tick_format == "~s":
        axis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.tick_params(direction, length=0 if settings.get("ticks") == "" else 2.5, width=0.6)  # type: ignore[arg-type]
    if not settings.get("showticklabels", True):
        axis.set_major_formatter(ticker.NullFormatter())
    axis.set_visible(settings.get("visible", True))
    is_line_visible = settings.get("showline", True) and settings.get("visible", True)
    axes.spines["bottom" if direction == "x" else "left"].set_visible(is_line_visible)


def _draw_annotation(axes: Axes, annotation: Json) -> None:
    x_system, y_system = (
        "axes fraction" if annotation.get(f"{key}ref") == "paper" else "data" for key in "xy"
    )
    axes.annotate(
        html.unescape(annotation["text"]),
        (annotation.get("x", 0.5), annotation.get("y", 0.5)),
        tuple(annotation.get(f"{key}shift", 0) * _POINTS_PER_PIXEL for key in "xy"),
        xycoords=(x_system, y_system),
        textcoords="offset points",
        annotation_clip=False,
        fontsize=annotation.get("font", {}).get("size", 12) * _POINTS_PER_PIXEL,
        rotation=-annotation.get("textangle", 0),
        horizontalalignment="center",
        verticalalignment="center",
    )


def _draw_legend(
    canvas: Canvas, items: list[tuple[Json, Any]], width: int, subplots: dict[str, Axes]
) -> None:
    items = sorted(items, key=lambda item: item[0].get("legendrank", 1000))
    # Matplotlib omits a label that starts with an underscore.
    labels = [re.sub("^_", " _", html.unescape(trace["name"])) for trace, _ in items]
    positions = [axes.get_position() for axes in subplots.values()]
    canvas.legend(
        [artist for _, artist in items],
        labels,
        loc="lower left",
        bbox_to_anchor=(min(box.x0 for box in positions), max(box.y1 for box in positions)),
        ncols=max(1, (width - 60) // (50 + 6 * max(map(len, labels)))),
        frameon=False,
        fontsize=8,
    )
