"""Formatting of Python values as source expressions that evaluate to equal values."""

import math
from typing import Any

_MAX_ARRAY_SIZE = 50_000  # As source, about half of a model file's size limit.


class NoLiteralError(Exception):
    """A value has no literal form. The message is a predicate that follows "which"."""


def format_literal(value: Any, imports: list[str]) -> str:
    """Return an expression for `value`, and append the imports that it needs to `imports`."""
    value_type = type(value)
    if value_type is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or value_type in (bool, int, float, complex, str, bytes, range, slice):
        return repr(value)
    if value_type is dict:
        pairs = (
            f"{format_literal(key, imports)}: {format_literal(item, imports)}"
            for key, item in value.items()
        )
        return f"{{{', '.join(pairs)}}}"
    if value_type in (list, tuple, set, frozenset):
        items = [format_literal(item, imports) for item in value]
        text = f"[{', '.join(sorted(items) if value_type in (set, frozenset) else items)}]"
        return text if value_type is list else f"{value_type.__name__}({text})"

    import numpy as np

    if (value_type is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        if value.size > _MAX_ARRAY_SIZE:
            raise NoLiteralError(f"holds more than {_MAX_ARRAY_SIZE:,} numbers")
        imports.append("import numpy as _numpy")
        array = f"_numpy.array({format_literal(value.tolist(), imports)}, {value.dtype.str!r})"
        if value_type is not np.ndarray:
            return f"{array}[()]"
        return array if value.size else f"{array}.reshape({value.shape})"
    if isinstance(value, np.random.Generator | np.random.RandomState):
        raise NoLiteralError("is a random generator; draw from the simulator's `rng` argument")
    if hasattr(value, "columns"):
        raise NoLiteralError(
            "is a data frame; the simulator gets the data set as its third argument, `observed`"
        )
    raise NoLiteralError(f"holds a {value_type.__name__}, and not just numbers, text and arrays")
