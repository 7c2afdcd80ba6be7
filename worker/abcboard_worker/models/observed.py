"""Rebuilds the data in the form that the model returns, for a custom distance."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from abcboard_core.arrays import Arrays
from abcboard_core.dataset import UNNAMED, Dataset
from abcboard_worker.models.labels import get_index_names, has_named_parts, join_label
from abcboard_worker.models.outputs import reshape_observed


def build_observed_like(output: Any, selected: Arrays, dataset: Dataset) -> Any:
    """Give the data the containers, labels and integer types of the model's `output`.

    `selected` is `select_outputs(output, dataset)`. Entries that the data lacks are left out.
    """
    arrays = dataset.arrays | reshape_observed(dataset, selected)

    def rebuild(template: Any, key: object) -> Any:
        if isinstance(template, np.ndarray) and template.dtype.names:
            template = {name: template[name] for name in template.dtype.names}
        if isinstance(template, Mapping):
            entries = {name: rebuild(value, name) for name, value in template.items()}
            return {name: value for name, value in entries.items() if value is not None} or None
        parts = {}
        for label, part in template.items() if has_named_parts(template) else ():
            name = next((n for n in (join_label(key, label), label) if n in arrays), None)
            if name is not None:
                parts[label] = _match_dtype(arrays[name], part)
        if parts and isinstance(template, pd.Series):
            return pd.Series({label: part.item() for label, part in parts.items()})
        values = parts or arrays.get(UNNAMED if key is None else str(key))
        if values is None:
            return None
        if not parts:
            values = _match_dtype(values, template)
        if isinstance(template, pd.Series):
            result = pd.Series(values, name=template.name)
        elif isinstance(template, pd.DataFrame):
            result = pd.DataFrame(values, columns=None if parts else template.columns)
        else:
            return values[()]
        return _attach_index(result, template, key, dataset)

    return rebuild(output, None)


def _match_dtype(values: Any, template: Any) -> Any:
    """Use int64 for any integer type, so that a difference of unsigned values cannot wrap."""
    kind = np.asarray(template).dtype.kind
    if kind not in "iub" or values.dtype.kind != "f" or not np.isfinite(values).all():
        return values
    converted = values.astype(bool if kind == "b" else np.int64)
    return converted if (converted == values).all() else values


def _attach_index(result: Any, template: Any, key: object, dataset: Dataset) -> Any:
    """Index `result` by the design columns that `template` is indexed by, else as `template`."""
    candidates = [get_index_names(key, template), get_index_names(None, template)]
    if template.index.dtype.kind not in "iu" and template.index.nlevels == len(dataset.design):
        candidates.append(list(dataset.design))
    for names in candidates:
        if all(
            name in dataset.design and len(dataset.arrays[name]) == len(result) for name in names
        ):
            levels = [
                _match_dtype(dataset.arrays[name], template.index.get_level_values(level))
                for level, name in enumerate(names)
            ]
            index = pd.MultiIndex.from_arrays(levels, names=template.index.names)
            if template.index.dtype.kind not in "Mm":
                return result.set_axis(index if len(names) > 1 else index.get_level_values(0))
    return result.set_axis(template.index) if len(template) == len(result) else result
