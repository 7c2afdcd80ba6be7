"""Reads uploaded draws of a reference posterior: a table with one column per parameter."""

from collections.abc import Sequence

import numpy as np

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import is_text
from abcboard_core.errors import InputError

_WEIGHT_COLUMN_NAMES = ("particle_weight", "weight", "weights", "w")


def read_draws(table: Arrays, names: Sequence[str]) -> tuple[Arrays, Floats]:
    """Return the columns (n,) of `table` that match `names`, and the weights (n,) of its rows."""
    columns = {name: table[name] for name in names if name in table}
    unused_columns = {
        column_name: values
        for column_name, values in table.items()
        if column_name not in columns and not is_text(values)
    }

    def pop_column(name: str) -> Floats | None:
        matches = [
            column_name
            for column_name in unused_columns
            if column_name.casefold() == name.casefold()
        ]
        return unused_columns.pop(matches[0]) if len(matches) == 1 else None

    for name in names:
        if name not in columns and (values := pop_column(name)) is not None:
            columns[name] = values
    if not columns:
        return {}, np.empty(0)
    ones = np.ones(len(next(iter(columns.values()))))
    weights = next(
        (column for column in map(pop_column, _WEIGHT_COLUMN_NAMES) if column is not None), ones
    )
    for name, values in [*columns.items(), ("weight", weights)]:
        if is_text(values) or values.shape != ones.shape:
            raise InputError(
                f"{name!r} must be a column with one number for each draw.", field="draws"
            )
        if (invalid_indices := np.flatnonzero(~np.isfinite(values))).size:
            raise InputError(
                f"draw {invalid_indices[0] + 1} has no number in the column {name!r}.",
                field="draws",
            )
    if weights.min() < 0 or not weights.any():
        raise InputError("the weights must not be negative or all zero.", field="draws")
    return columns, weights / weights.max()
