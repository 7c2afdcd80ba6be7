"""Converts a Jupyter notebook to a Python script."""

import ast
import json
import re
import warnings

from abcboard_core.errors import InputError

_TRANSPARENT_CELL_MAGICS = ("%%time", "%%capture", "%%prun")  # they run the cell once, unchanged
_TIME_MAGIC = re.compile(r"^(\s*(?:\w+\s*=\s*)?)%time\s+", re.MULTILINE)
_IPYTHON_LINE = re.compile(r"^([ \t]*)([%!?][^=\s].*|! .*|[\w.]+\?\??)$", re.MULTILINE)


def is_notebook(text: str) -> bool:
    """Return whether `text` is a JSON object with "cells", which no model file can be."""
    return text.lstrip("\ufeff \t\r\n").startswith("{") and '"cells"' in text


def convert_notebook(text: str) -> str:
    """Join the code cells. Magics and shell commands become comments."""
    try:
        cells = json.loads(text.removeprefix("\ufeff"))["cells"]
        sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"The file is not a valid Jupyter notebook: {error!r}.") from None
    parts = [f"# Cell {number}\n{_convert_cell(cell)}\n" for number, cell in enumerate(sources, 1)]
    script = "\n".join(parts)
    if re.search(r"(?<![\w.])display\(", script):
        return f"display = print  # Jupyter provides this name\n\n{script}"
    return script


def _convert_cell(source: str) -> str:
    source = source.strip("\n")
    if source.startswith(_TRANSPARENT_CELL_MAGICS):
        source = f"# {source}"
    elif source.startswith("%%"):
        return "\n".join(f"# {line}" for line in source.splitlines())
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return _IPYTHON_LINE.sub(r"\1pass  # \2", _TIME_MAGIC.sub(r"\1", source))
    return source
