"""Previews a data set's columns, and detects time series."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abcboard_core.api_model import ApiModel
from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset, find_missing, is_text

_HEAD_ROW_COUNT = 6
_MAX_LABEL_LENGTH = 60
_DESIGN_NAME = re.compile(r"(t|time|times|year|month|week|day|date|hour|dose)s?(\W.*|_.*)?", re.I)


class ColumnPreview(ApiModel):
    name: str
    shape: list[int]
    text: bool
    """Whether it holds text, which cannot be fitted."""
    head: list[float | str | None]
    """The first values: null for a missing value, and "inf" or "-inf" for an infinite one."""
    empty_cells: int
    like_design: bool
    """Whether its name or its constant increments suggest a design column."""


def build_column_preview(name: str, array: NDArray[Any]) -> ColumnPreview:
    return ColumnPreview(
        name=name,
        shape=list(array.shape),
        text=is_text(array),
        head=list(map(_to_json_value, array.ravel()[:_HEAD_ROW_COUNT].tolist())),
        empty_cells=int(find_missing(array).sum()),
        like_design=bool(_DESIGN_NAME.fullmatch(name)) or _has_constant_increments(array),
    )


def _to_json_value(value: float | str) -> float | str | None:
    if isinstance(value, str):
        return value[:_MAX_LABEL_LENGTH] or None
    return None if np.isnan(value) else str(value) if np.isinf(value) else value


def _has_constant_increments(array: NDArray[Any]) -> bool:
    if is_text(array) or array.ndim != 1 or len(array) < 5 or not np.isfinite(array).all():
        return False
    increments = np.diff(array / 2)  # halved, so that the differences cannot overflow
    return bool(increments[0] > 0 and np.allclose(increments, increments[0], atol=0))


def find_time_column(data: Dataset) -> str | None:
    """Return the name of the first numeric design column that is strictly increasing."""
    table = data.table
    for name in data.design:
        column = data.arrays[name]
        is_numeric = table is not None and column.shape == (len(table),) and not is_text(column)
        if is_numeric and (column[1:] > column[:-1]).all():
            return name
    return None


def get_series_advice(data: Dataset) -> str | None:
    """Return advice on the distance if the rows appear to be a time series."""
    table = data.table
    if table is None or len(table) < 3:
        return None
    if time := find_time_column(data):
        evidence = f"The rows are in order of {time!r}"
    elif name := next((n for n in data.fitted if _is_autocorrelated(data.arrays[n])), None):
        evidence = f"Each value of {name!r} depends on the one before"
    else:
        return None
    return (
        f"{evidence}, so this looks like a time series, and a point-cloud distance "
        "ignores that order. Give it a transform (delay embedding for a stationary series, "
        "curve matching for a curve), or use Euclidean."
    )


def _is_autocorrelated(column: Floats) -> bool:
    """Return whether the lag-1 rank autocorrelation exceeds 3 standard errors, 3 / sqrt(n)."""
    values = column[np.isfinite(column)][:10_000]
    _, unique_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return False
    ranks = (counts.cumsum() - counts / 2)[unique_indices] - len(values) / 2
    return bool(abs(ranks[1:] @ ranks[:-1] / (ranks @ ranks)) > 3 / np.sqrt(len(values)))
