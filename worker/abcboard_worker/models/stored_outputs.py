"""Converts between a batch of outputs and the rows that the simulation store holds."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abcboard_core.arrays import Arrays
from abcboard_core.dataset import UNNAMED
from abcboard_core.simulations.shards import OutputLayout

_DTYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}
_KINDS = {"f": "f", "i": "i", "u": "i", "b": "b"}


def describe_layout(output: Any, arrays: Arrays, batch_axes: int) -> OutputLayout:
    """Describe the `arrays` that were selected from `output`, which has 0 or 1 `batch_axes`."""
    is_mapping = type(output) is dict
    parts = output if is_mapping else {UNNAMED: output}
    kinds = [_get_kind(parts[name]) for name in arrays] if parts.keys() == arrays.keys() else [""]
    shapes = tuple(array.shape[batch_axes:] for array in arrays.values())
    return OutputLayout(tuple(arrays), shapes, "".join(kinds) if all(kinds) else "", is_mapping)


def restore_outputs(arrays: Arrays, layout: OutputLayout) -> list[Any]:
    """Rebuild each output of the batch `arrays` as the model returned it; lists become arrays."""
    columns = []
    for array, kind in zip(arrays.values(), layout.kinds, strict=True):
        with np.errstate(invalid="ignore"):
            converted: NDArray[Any] = array.astype(_DTYPES[kind])
        # The kinds are those of the batch's first output, and another may hold a NaN or a fraction.
        columns.append(
            [new if (new == old).all() else old for new, old in zip(converted, array, strict=True)]
        )
    if not layout.is_mapping:
        return columns[0]
    return [dict(zip(arrays, row, strict=True)) for row in zip(*columns, strict=True)]


def _get_kind(value: Any) -> str:
    """Return the type kind of a number, list or plain array, and "" for any other value."""
    if type(value) is np.ndarray or isinstance(value, int | float | np.generic | list | tuple):
        with suppress(ValueError):  # a ragged list
            return _KINDS.get(np.asarray(value).dtype.kind, "")
    return ""
