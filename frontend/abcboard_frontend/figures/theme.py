"""Colours and Plotly templates shared by all figures.

A trace or shape with no explicit colour uses the theme's text colour, so it suits both themes.
"""

from typing import Any

Json = dict[str, Any]

# Okabe and Ito's colour-blind-safe palette, with two of Paul Tol's replacing yellow and black.
PALETTE = ("#1f7fc4", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#999933", "#aa4499")
NEUTRAL = "#8791a0"
"""The colour of priors and other secondary elements."""

_FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif'


def get_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def add_opacity(hex_color: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(hex_color[1:])
    return f"rgba({red},{green},{blue},{opacity:.3g})"


def _make_template(
    text_color: str, muted_color: str, grid_color: str, line_color: str, background_color: str
) -> Json:
    axis = {
        "gridcolor": grid_color,
        "linecolor": line_color,
        "tickcolor": line_color,
        "showline": True,
        "zeroline": False,
        "ticks": "outside",
        "ticklen": 3,
        "automargin": True,
        "exponentformat": "power",
        "minexponent": 5,
        "tickfont": {"size": 11, "color": muted_color},
        "title": {"standoff": 6, "font": {"size": 12}},
    }
    return {
        "layout": {
            "font": {"family": _FONT, "size": 12, "color": text_color},
            "paper_bgcolor": background_color,
            "plot_bgcolor": background_color,
            "colorway": [text_color],
            "xaxis": axis,
            "yaxis": axis,
            "margin": {"l": 48, "r": 12, "t": 28, "b": 44},
            "legend": {
                "bgcolor": "rgba(0,0,0,0)",  # An opaque legend would clip the top tick label.
                "orientation": "h",
                "x": 0,
                "y": 1,
                "yanchor": "bottom",
                "traceorder": "normal",
            },
            "hoverlabel": {"namelength": -1},
            "modebar": {
                "bgcolor": background_color,
                "color": muted_color,
                "activecolor": text_color,
            },
            "shapedefaults": {"line": {"color": text_color, "width": 1.2}},
            "annotationdefaults": {"showarrow": False},
        },
        "data": {"bar": [{"marker": {"line": {"color": background_color, "width": 1}}}]},
    }


TEMPLATES = {
    "light": _make_template("#1b2430", "#566172", "#edf0f4", "#c9d0da", "#ffffff"),
    "dark": _make_template("#e4e9f0", "#9eaabb", "#242d3a", "#414d5f", "#171e28"),
}
