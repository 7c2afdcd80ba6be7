"""Parses the table that a simulator's command writes."""

import csv
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from abcboard_core.dataset import Dataset
from abcboard_worker.models.conversion import OutputError

_MISSING_VALUES = frozenset({"", "NA", "missing", "-nan(ind)", "nan(ind)"})
_QUOTED_TEXT = re.compile(r'"[^"]*"')


def _parse_number(cell: str) -> float:
    return np.nan if cell.strip() in _MISSING_VALUES else float(cell)


def _is_number(cell: str) -> bool:
    try:
        _parse_number(cell)
    except ValueError:
        return False
    return True


def _split_rows(lines: list[str]) -> list[list[str]]:
    unquoted = _QUOTED_TEXT.sub("", lines[0])
    delimiter = "\t" if "\t" in unquoted else "," if "," in unquoted else " "
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def parse_table(text: str, dataset: Dataset) -> Any:
    """Return an array (rows, columns), or the columns by name if the first row is a header.

    Cells are separated by tabs, commas or spaces. Raises OutputError.
    """
    lines = [line for line in text.removeprefix("\ufeff").splitlines() if line.strip()]
    if not lines:
        return np.empty(0)
    rows = _split_rows(lines)
    is_header = not all(map(_is_number, rows[0]))
    is_header |= dataset.fitted.keys() <= set(rows[0]) and len(rows) > 1
    header = [name.strip() for name in rows.pop(0)] if is_header else []
    if header and rows and len(rows[0]) == len(header) + 1 and lines[1].startswith('"1"'):
        header.insert(0, "")  # R's write.table gives its row names no header
    for row in rows:
        if len(row) != len(header or rows[0]):
            raise OutputError(f"a table that starts with {lines[0]!r:.200}, but has the row {row}")
    if not header:
        table = _parse_column("", [cell for row in rows for cell in row]).reshape(len(rows), -1)
        is_flat = table.shape[1] == 1 or (len(table) == 1 and len(dataset.fitted) == 1)
        return table.ravel() if is_flat else table
    columns = {
        name: _parse_column(name, [row[index] for row in rows])
        if name in dataset.fitted or all(_is_number(row[index]) for row in rows)
        else np.array([row[index].strip() for row in rows])
        for index, name in enumerate(header)
        if name
    }
    if not rows and not dataset.fitted.keys() <= columns.keys():
        raise OutputError(f"no table, but the text {lines[0]!r:.200}")
    is_aligned = all(
        np.array_equal(columns[name], dataset.arrays[name])
        for name in dataset.design
        if name in columns
    )
    return columns if is_aligned else pd.DataFrame(columns)  # a frame's rows are matched by label


def _parse_column(name: str, cells: Any) -> Any:
    with suppress(ValueError):
        return np.array(list(map(float, cells)))
    try:
        return np.array([_parse_number(cell) for cell in cells])
    except ValueError:
        cell = next(cell for cell in cells if not _is_number(cell))
        location = f" in the column {name!r}" if name else ""
        raise OutputError(f"a table with {cell!r:.200}{location}, which is not a number") from None
