"""Renders the Jinja templates, with autoescaping."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from abcboard_core.run import ENDED_STATUSES
from abcboard_frontend.figures.theme import TEMPLATES
from abcboard_frontend.formats import FILTERS

STATIC = Path(__file__).with_name("static")
PLOTLY_NAME = f"plotly-{version('plotly')}.min.js"

_environment = Environment(
    loader=PackageLoader("abcboard_frontend"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {
    "figure_templates": TEMPLATES,
    "plotly_name": PLOTLY_NAME,
    "ended_statuses": ENDED_STATUSES,
}
_environment.filters |= FILTERS


def get_plotly_path() -> Path:
    """Return the path of the plotly.js bundle in the installed plotly package."""
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def render_template(template: str, **context: Any) -> str:
    return _environment.get_template(template).render(context)
