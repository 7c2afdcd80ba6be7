"""Observed data: a table of named columns, or named arrays of any shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from abcboard_core.arrays import Arrays, Bools, Floats
from abcboard_core.errors import InputError

UNNAMED = "data"
"""The default name of an unnamed array."""

Labels = NDArray[np.str_]
ColumnArrays = dict[str, NDArray[Any]]
"""Each array is float64, or unicode for a text column."""


def is_text(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "U"


def find_missing(array: NDArray[Any]) -> Bools:
    """Return the mask of missing values: NaN among numbers, and "" in text."""
    return np.asarray(array == "" if is_text(array) else np.isnan(array))


def to_table(arrays: Arrays) -> Floats | None:
    """Return an (n, d) table from one array of up to two axes, or from columns of equal length.

    Return None for anything else, such as an image stack or arrays of different shapes.
    """
    values = [np.atleast_1d(array) for array in arrays.values()]
    if len(values) == 1 and values[0].ndim == 2:
        return values[0]
    if values and all(array.shape == (len(values[0]),) for array in values):
        return np.column_stack(values)
    return None


@dataclass(frozen=True)
class Dataset:
    """The observed data of a run. A missing fitted value is NaN."""

    arrays: ColumnArrays
    """A table's columns, each (n,), in order; or the named arrays of non-tabular data."""
    design: tuple[str, ...] = ()
    """The arrays that a model may read but that are not fitted. They may be text or infinite."""

    @classmethod
    def from_columns(
        cls, arrays: ColumnArrays, design: Sequence[str], ignored: Sequence[str]
    ) -> Self:
        """Drop the `ignored` columns, and the text columns that are not in `design`."""
        for field, names in (("design", design), ("ignored", ignored)):
            if unknown_names := [name for name in names if name not in arrays]:
                raise InputError(
                    f"there is no column {unknown_names[0]!r}; the data has {', '.join(arrays)}.",
                    field=field,
                )
        if conflicting_names := set(design) & set(ignored):
            raise InputError(
                f"{min(conflicting_names)!r} cannot be both a design column and ignored.",
                field="design",
            )
        retained = {
            name: array
            for name, array in arrays.items()
            if name in design or not (name in ignored or is_text(array))
        }
        dataset = cls(retained, tuple(name for name in arrays if name in design))
        if not dataset.fitted:
            raise InputError("no numeric column is left to fit.", field="design")
        return dataset

    @classmethod
    def from_object(cls, data: Any) -> Self:
        """Convert a number, an array, a data frame or a dict of arrays."""
        has_names = isinstance(data, Mapping) or hasattr(data, "columns")
        arrays: Arrays = {}
        for name, value in data.items() if has_names else [(UNNAMED, data)]:
            try:
                if value is None or np.iscomplexobj(value):
                    raise TypeError("it must hold real numbers")
                arrays[str(name)] = np.array(value, dtype=float, ndmin=1)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name!r} is not an array of numbers: {error}") from None
        if not any(array.size for array in arrays.values()):
            raise InputError("The data holds no numbers.")
        if len(arrays) == 1 and (table := to_table(arrays)) is not None and table.shape[1] > 1:
            (name,) = arrays
            return cls({f"{name}_{index + 1}": column for index, column in enumerate(table.T)})
        return cls(arrays)

    def validate_values(self, row_numbers: Sequence[int] | None = None) -> None:
        """Raise for a missing design value or an infinite fitted value.

        `row_numbers` are the rows' numbers in the source file; the default is 1, 2, 3.
        """
        for name, array in self.arrays.items():
            is_design = name in self.design
            invalid = find_missing(array) if is_design else np.isinf(array)
            if not invalid.any():
                continue
            index = int(np.argwhere(invalid)[0, 0])
            location = f"Row {row_numbers[index] if row_numbers else index + 1}, column {name!r}"
            if is_design:
                raise InputError(
                    f"{location}: a design column cannot have an empty cell. "
                    "Fill it in, or list the column in ignored."
                )
            raise InputError(
                f"{location}: '{array[invalid][0]}' is not a finite number. "
                "Correct it, or list the column in design."
            )

    def select_columns(self, names: Sequence[str] | None) -> Self:
        """Keep the fitted columns `names`, or all if that is None. Raises InputError."""
        if names is None:
            return self
        if unknown_names := [name for name in names if name not in self.fitted]:
            raise InputError(
                f"{unknown_names[0]!r} is not a fitted column; those are {', '.join(self.fitted)}."
            )
        return type(self)({name: self.arrays[name] for name in (*self.design, *names)}, self.design)

    @cached_property
    def fitted(self) -> Arrays:
        """The float64 arrays that simulations are compared with."""
        return {name: array for name, array in self.arrays.items() if name not in self.design}

    @cached_property
    def table(self) -> Floats | None:
        """The fitted columns as (n, d), or None for non-tabular data."""
        return to_table(self.fitted)
