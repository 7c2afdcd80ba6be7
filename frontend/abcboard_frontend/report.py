"""Renders a run or a comparison as one self-contained HTML file."""

from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from abcboard_frontend.figures.theme import Json
from abcboard_frontend.templating import STATIC, get_plotly_path, render_template

# The modules that report.js imports. They must import nothing themselves, because a relative
# specifier cannot be resolved against a data: URL.
_IMPORTED_MODULES = ("dom.js", "figure.js")


@dataclass(frozen=True)
class Embedded:
    """The content of a report's slots, by slot name."""

    figures: dict[str, Json]
    panels: dict[str, str]
    """Rendered HTML."""


def _read_static_files(*paths: str) -> str:
    return "\n".join((STATIC / path).read_text(encoding="utf-8") for path in paths)


def _build_import_map() -> Json:
    """Map each import specifier of report.js to a data: URL with the module's source."""
    imports = {}
    for name in _IMPORTED_MODULES:
        encoded_source = b64encode((STATIC / "js" / name).read_bytes()).decode("ascii")
        imports[f"./{name}"] = f"data:text/javascript;base64,{encoded_source}"
    return {"imports": imports}


def render_report(body_template: str, content: Embedded, **context: Any) -> str:
    """Render `body_template` as a document with its styles, scripts and figures inlined."""
    return render_template(
        "report.html",
        body_template=body_template,
        slots={"embedded": content},
        styles=_read_static_files("css/base.css", "css/controls.css", "css/results.css"),
        theme_script=_read_static_files("js/theme.js"),
        import_map=_build_import_map(),
        script=_read_static_files("js/report.js"),
        plotly=get_plotly_path().read_text(encoding="utf-8"),
        version=version("abcboard"),
        created=datetime.now(UTC),
        **context,
    )
