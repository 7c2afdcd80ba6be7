"""Chooses the route that an exported file is downloaded from."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from abcboard_core.errors import InputError
from abcboard_core.figure_names import ComparisonFigure, RunFigure

_FIGURE_SUFFIXES = (".pdf", ".svg")
# By suffix, the contents that a file can have. The first is the default.
RUN_CONTENTS: dict[str, Sequence[str]] = {
    ".zip": ["run"],
    ".db": ["history"],
    ".npz": ["simulations"],
    ".html": ["report"],
    ".csv": ["particles", "summary", "predictions"],
    ".tex": ["summary", "methods"],
    ".txt": ["methods"],
    ".bib": ["methods"],
    **dict.fromkeys(_FIGURE_SUFFIXES, get_args(RunFigure)),
}
COMPARISON_CONTENTS: dict[str, Sequence[str]] = {
    ".html": ["report"],
    ".csv": ["summary"],
    ".tex": ["summary"],
    **dict.fromkeys(_FIGURE_SUFFIXES, get_args(ComparisonFigure)),
}
_ROUTES_WITHOUT_SUFFIX = {
    "run": "export",
    "history": "history",
    "simulations": "simulations",
    "report": "report",
}


def select_route(path: Path, content: str | None, contents: Mapping[str, Sequence[str]]) -> str:
    """Return the route for `content`; by default the one that `path` is named after, if any."""
    suffix = path.suffix.lower()
    if (choices := contents.get(suffix)) is None:
        hint = " Export its runs for other formats." * (contents is COMPARISON_CONTENTS)
        raise InputError(f"{path}: the name must end in one of {', '.join(contents)}.{hint}")
    content = content or (path.stem if path.stem in choices else choices[0])
    if content not in choices:
        raise InputError(f"a {suffix} file can hold {', '.join(choices)}, but not {content!r}.")
    if suffix in _FIGURE_SUFFIXES:
        return f"figures/{content}{suffix}"
    return _ROUTES_WITHOUT_SUFFIX.get(content, content + suffix)


def encode_scenarios(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return query parameters, with a list of `scenarios` as JSON."""
    if not isinstance(scenarios := options.get("scenarios"), list | tuple):
        return dict(options)
    return {**options, "scenarios": json.dumps(scenarios, default=_convert_sequence)}


def _convert_sequence(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)
