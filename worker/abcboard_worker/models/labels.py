"""Matches pandas objects with the data by their labels, never by position."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_worker.models.conversion import OutputError, to_float_array

PANDAS_TYPES = (pd.Series, pd.DataFrame)
_UNNAMED_INDEX = "index"


def join_label(key: object, label: object) -> str:
    """Name the part `label` of the dict entry `key`; a `key` of None is the top level."""
    return str(label) if key is None else f"{key}: {label}"


def has_named_parts(value: Any) -> bool:
    """Whether `value` is a data frame with text column names, or a Series with a text index."""
    if not isinstance(value, PANDAS_TYPES):
        return False
    labels = value.keys()
    return bool(labels.inferred_type == "string" and labels.is_unique)


def _is_frequency_table(value: Any) -> bool:
    """Whether it is the result of value_counts(), which omits the labels that have count 0."""
    return isinstance(value, pd.Series) and value.name in ("count", "proportion")


def _has_row_labels(value: Any) -> bool:
    """An unnamed integer index holds row numbers, as sorting or filtering leaves them."""
    index = value.index
    return index.dtype.kind not in "iu" or any(index.names) or _is_frequency_table(value)


def get_index_names(key: object, value: Any) -> list[str]:
    """Name the design columns that hold the levels of `value.index`."""
    names = value.index.names
    defaults = [_UNNAMED_INDEX] if len(names) == 1 else [f"level_{i}" for i in range(len(names))]
    return [join_label(key, name or default) for name, default in zip(names, defaults, strict=True)]


def _to_design_array(labels: Any) -> Any:
    array = np.asarray(labels)
    return array.astype(float if array.dtype.kind in "fiub" else str)


def build_observed_dataset(observed: Any) -> Dataset:
    """Convert the result of observed(). Labels become array names and design columns."""
    if not isinstance(observed, (Mapping, *PANDAS_TYPES)):
        return Dataset.from_object(observed)
    fitted: dict[str, Any] = {}
    design: dict[str, Any] = {}
    for key, value in observed.items() if isinstance(observed, Mapping) else [(None, observed)]:
        is_named = has_named_parts(value)
        if is_named:
            parts = {join_label(key, label): part for label, part in value.items()}
        else:
            parts = {"data" if key is None else str(key): value}
        for name, part in parts.items():
            if pd.api.types.infer_dtype(np.ravel(part)) == "string":
                design[name] = np.array(part, dtype=str, ndmin=1)
            else:
                fitted[name] = part if part is None else np.asarray(part)
        has_rows = isinstance(value, pd.DataFrame if is_named else PANDAS_TYPES)
        if has_rows and _has_row_labels(value):
            for level, name in enumerate(get_index_names(key, value)):
                design[name] = _to_design_array(value.index.get_level_values(level))
    design = {name: array for name, array in design.items() if name not in fitted}
    return Dataset(design | Dataset.from_object(fitted).arrays, tuple(design))


def align_rows(value: Any, dataset: Dataset, key: object = None) -> Any:
    """Put the rows of a Series or data frame in the order of the data's design columns."""
    if not dataset.design:
        return value
    labels = {}
    if _has_row_labels(value):
        for prefix in (None, key):
            for level, name in enumerate(get_index_names(prefix, value)):
                labels[name] = value.index.get_level_values(level)
        if value.index.names == [None] and len(dataset.design) == 1:
            labels[dataset.design[0]] = value.index
    if isinstance(value, pd.DataFrame):
        for prefix in (None, key):
            labels |= {
                name: value[column]
                for column in value.columns
                if (name := join_label(prefix, column)) in dataset.design
            }
    names = [name for name in dataset.design if name in labels]
    actual = [_to_design_array(labels[name]) for name in names]
    expected = [dataset.arrays[name] for name in names]
    if all(map(_have_equal_labels, actual, expected)):
        return value
    actual_index, expected_index = map(pd.MultiIndex.from_arrays, (actual, expected))
    if not (actual_index.is_unique and expected_index.is_unique):
        return value
    positions = actual_index.get_indexer(expected_index)
    if _is_frequency_table(value):
        return pd.Series(np.append(value.to_numpy(), 0)[positions])
    if (positions >= 0).all():
        return value.iloc[positions]
    if len(positions) == len(value) and all(array.dtype.kind == "U" for array in actual + expected):
        missing = expected_index[positions < 0].tolist()
        raise OutputError(f"no row for the data's labels {missing[:5]} of {names}")
    return value  # a sample with its own times, or a truncated output


def _have_equal_labels(actual: Any, expected: Any) -> bool:
    if actual.shape != expected.shape or actual.dtype.kind != expected.dtype.kind:
        return False
    if actual.dtype.kind == "U":
        return bool((actual == expected).all())
    return bool((actual == expected).all() or np.allclose(actual, expected, rtol=1e-12, atol=0))


def flatten_statistics(statistics: Any, observed: Any) -> Floats:
    """Flatten a result of summary() to (L,), in the order of the labels of `observed`."""
    if isinstance(statistics, np.ndarray | float) and not isinstance(observed, Mapping):
        return to_float_array(statistics).ravel()
    if isinstance(observed, Mapping):
        keys = sorted(observed, key=str)
        if isinstance(statistics, float) and not np.isfinite(statistics):
            return np.array([statistics])
        if not isinstance(statistics, Mapping | pd.Series):
            raise OutputError(f"no keys, but the keys {keys[:20]} for the data")
        # A Counter has no entry for a count of 0, but returns one.
        if not hasattr(statistics, "__missing__") and set(statistics.keys()) != set(keys):
            actual = sorted(statistics.keys(), key=str)
            raise OutputError(f"the keys {actual[:20]}, but the keys {keys[:20]} for the data")
        return np.concatenate([flatten_statistics(statistics[key], observed[key]) for key in keys])
    if isinstance(observed, PANDAS_TYPES) and isinstance(statistics, PANDAS_TYPES):
        statistics = _reindex_statistics(statistics, observed)
    return to_float_array(statistics).ravel()


def _reindex_statistics(statistics: Any, observed: Any) -> Any:
    if not _has_row_labels(observed) and not observed.index.is_monotonic_increasing:
        raise OutputError(
            "an unsorted integer index, which may hold labels or row numbers. Return "
            ".sort_index() to match by label, or .to_numpy() to match by position"
        )
    for axis, (actual, expected) in enumerate(zip(statistics.axes, observed.axes, strict=False)):
        if actual.equals(expected):
            continue
        is_permutation = len(actual) == len(expected) and expected.isin(actual).all()
        if not (actual.is_unique and (is_permutation or _is_frequency_table(statistics))):
            raise OutputError(
                f"the labels {actual.tolist()[:20]}, but {expected.tolist()[:20]} for the data. "
                "Use .reindex() to give the same labels, or .to_numpy() to match by position"
            )
        statistics = statistics.reindex(expected, axis=axis, fill_value=0)
    return statistics
