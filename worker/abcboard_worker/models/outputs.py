"""Aligns what a model returns with the data."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from abcboard_core.arrays import Arrays, Bools, Floats
from abcboard_core.dataset import UNNAMED, Dataset
from abcboard_core.simulations.shards import OutputLayout
from abcboard_worker.models.conversion import OutputError, to_float_array
from abcboard_worker.models.labels import PANDAS_TYPES, align_rows, has_named_parts, join_label


def select_outputs(output: Any, dataset: Dataset) -> Arrays:
    """Extract the part of an output that is compared with the data's fitted arrays."""
    if type(output) is dict and len(output) == 1:  # the usual pyABC model, in half the time
        ((key, value),) = output.items()
        if type(value) is np.ndarray and value.dtype.names is None:
            return {str(key): to_float_array(value)}
    if isinstance(output, np.ndarray):
        if output.dtype.names is None:
            return {UNNAMED: to_float_array(output)}
        output = {name: output[name] for name in output.dtype.names}
    if isinstance(output, Mapping):
        keys = list(output)
        for key in keys:
            if type(key) is not str or isinstance(output[key], PANDAS_TYPES):
                output = _expand_labels(output, dataset)
                break
    elif isinstance(output, PANDAS_TYPES):
        if isinstance(output, pd.DataFrame) or not all(name in output for name in dataset.fitted):
            output = align_rows(output, dataset)
        keys = list(output.keys())
    else:
        return {UNNAMED: to_float_array(output)}
    names = dataset.fitted
    if all(name in output for name in names):
        return {name: to_float_array(output[name]) for name in names}
    if isinstance(output, Mapping):
        # A single array may have any key; among several, it has the key of the data's array.
        key = str(keys[0]) if len(keys) == 1 else next(iter(names)).removesuffix("_1")
        if (key in output and key not in names) or len(keys) == 1:
            inner = select_outputs(output[key], dataset)
            return {key: inner[UNNAMED]} if list(inner) == [UNNAMED] else inner
    elif len(keys) == 1 or not has_named_parts(output):
        return {UNNAMED: to_float_array(output)}
    missing = [name for name in names if name not in output]
    raise OutputError(f"the keys {keys[:20]}, but the data also has {missing[:20]}")


def _expand_labels(output: Mapping[Any, Any], dataset: Dataset) -> dict[str, Any]:
    """Add each labelled part of a pandas entry under the name that the data gives it."""
    expanded: dict[str, Any] = {}
    for key, value in output.items():
        if isinstance(value, PANDAS_TYPES) and value.size:
            value = align_rows(value, dataset, key)
            if has_named_parts(value):
                expanded |= {join_label(key, label): part for label, part in value.items()}
        expanded[str(key)] = value
    return expanded


def collect_numbers(output: Any) -> Arrays:
    """Extract the entries of an output that are numeric, whatever the data."""
    arrays = {}
    for key, value in output.items() if isinstance(output, Mapping) else [(UNNAMED, output)]:
        with suppress(OutputError):
            arrays[str(key)] = to_float_array(value)
    return arrays


def reshape_observed(dataset: Dataset, simulation: Arrays) -> Arrays:
    """Give the fitted data the names and the number of axes of one simulation."""
    fitted, table = dataset.fitted, dataset.table
    if simulation.keys() != fitted.keys():
        values = next(iter(fitted.values())) if table is None else table
        fitted = {next(iter(simulation)): values}

    def match_axes(array: Floats, axis_count: int) -> Floats:
        if axis_count == 2 and array.ndim == 1:
            return array[:, None]
        squeezed = array.squeeze()
        if squeezed.ndim > axis_count or axis_count > 1:
            return array
        return np.array(squeezed, ndmin=axis_count)

    return {name: match_axes(array, simulation[name].ndim) for name, array in fitted.items()}


@dataclass
class Batch:
    """Simulations of one shape, stacked along a first axis."""

    arrays: Arrays
    dataset: Dataset
    raw_outputs: list[Any] = field(default_factory=list)
    """Each output as the model returned it; empty unless the distance needs them."""
    parameters: Arrays = field(default_factory=dict)
    """The (B,) values of each free parameter, for error messages."""
    layout: OutputLayout | None = None
    """How the simulation store holds these outputs; set where a simulator made the batch."""

    @property
    def is_aborted(self) -> bool:
        """Whether it only stands in for a simulation that raised, timed out or crashed."""
        return bool(self.layout and self.layout.failure)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, index: int) -> Arrays:
        return {name: array[index] for name, array in self.arrays.items()}

    def slice_rows(self, start: int, stop: int) -> Self:
        return type(self)(
            {name: array[start:stop] for name, array in self.arrays.items()},
            self.dataset,
            self.raw_outputs[start:stop],
            {name: values[start:stop] for name, values in self.parameters.items()},
        )

    @property
    def size(self) -> int:
        """The count of numbers in one simulation."""
        return sum(array[0].size for array in self.arrays.values())

    @cached_property
    def finite(self) -> Bools:
        """(B,): whether a simulation holds no NaN or infinity, which is true of an empty one."""
        masks = (np.isfinite(array).reshape(len(self), -1) for array in self.arrays.values())
        finite: Bools = np.logical_and.reduce([mask.all(axis=1) for mask in masks])
        return finite

    @cached_property
    def table(self) -> Floats:
        """(B, rows, the data's fitted columns), for data that is a table."""
        observed = self.dataset.table
        assert observed is not None
        column_count, parts = observed.shape[1], list(self.arrays.values())
        shapes = [part.shape[1:] for part in parts]
        if len(parts) > 1:
            if len({part.size for part in parts}) > 1 or any(
                shape[1:] not in ((), (1,)) for shape in shapes
            ):
                named_shapes = dict(zip(self.arrays, shapes, strict=True))
                raise OutputError(f"columns that are not equally long: {named_shapes}")
            return np.stack([part.reshape(len(self), -1) for part in parts], axis=2)
        (shape,) = shapes
        is_flat = len(shape) < 2 and (column_count == 1 or shape in ((column_count,), (0,)))
        if not is_flat and shape[1:] != (column_count,):
            hint = ". It may need transposing" if shape[::-1] == observed.shape else ""
            raise OutputError(
                f"the shape {shape}, but the data's shape is {observed.shape}: rows by the "
                f"fitted columns {list(self.dataset.fitted)[:20]}{hint}"
            )
        return parts[0].reshape(len(self), self.size // column_count, column_count)

    @property
    def cells(self) -> Floats:
        """(B, L), in the order of `flatten_observed`. The shapes must be the data's."""
        table = self.dataset.table
        observed = [table] if table is not None else list(self.dataset.fitted.values())
        parts = [self.table] if table is not None else list(self.arrays.values())
        actual = [part.shape[1:] or (1,) for part in parts]
        if actual != (expected := [array.shape for array in observed]):
            raise OutputError(
                f"the shape {', '.join(map(str, actual))}, but the data's shape is "
                f"{', '.join(map(str, expected))}. Return one value for each value of the data, "
                "or NaN if the simulation could not be completed"
            )
        rows = [part.reshape(len(self), -1) for part in parts]
        return rows[0] if len(rows) == 1 else np.hstack(rows)


def flatten_observed(dataset: Dataset) -> Floats:
    """(L,): every fitted number."""
    if dataset.table is not None:
        return dataset.table.ravel()
    return np.concatenate([array.ravel() for array in dataset.fitted.values()])
