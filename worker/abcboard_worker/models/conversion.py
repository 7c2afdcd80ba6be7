"""Converts the values that a model's functions return."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError

_IMMUTABLE_TYPES = (int, float, str, np.generic, type(None))


class OutputError(RunError):
    """A function of the model returned an unusable value.

    `description` completes the sentence "The model returned ...".
    """

    def __init__(self, description: str) -> None:
        super().__init__(description)
        self.description = description

    def __str__(self) -> str:
        return f"The model returned {self.description}."


def to_float_array(value: Any) -> Floats:
    """Convert to a new float array. A model may overwrite its own array in its next call."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value.astype(float, order="C")
    try:
        array = np.asarray(value)
    except ValueError:
        raise OutputError("a ragged array, whose rows differ in length") from None
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    if array.dtype.kind in "fiub":
        return array.astype(float, order="C")
    if value is None:
        raise OutputError("None; is a return statement missing?")
    if array.dtype.kind == "c":
        raise OutputError("complex numbers")
    try:
        return array.astype(float, order="C")
    except (TypeError, ValueError):
        raise OutputError(f"something that is not an array of numbers: {value!r:.100}") from None


def copy_output(value: Any) -> Any:
    """Deep-copy an output, with shortcuts for the common types."""
    if isinstance(value, _IMMUTABLE_TYPES):
        return value
    if type(value) is dict:
        return {key: copy_output(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return value.copy()
    return copy.deepcopy(value)
