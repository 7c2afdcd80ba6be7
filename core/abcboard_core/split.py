"""Splits a stored table into one data set for each value of a column."""

import numpy as np

from abcboard_core.dataset import Dataset, find_missing, is_text
from abcboard_core.errors import InputError
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.inputs import DatasetMetadata

MAX_DATASETS = 1000


def split_dataset(store: DatasetStore, dataset_id: str, column: str) -> list[DatasetMetadata]:
    """Store the rows of each value of `column`, in order of first appearance.

    The column stays a design column if it is one, and is otherwise ignored.
    """
    metadata, arrays = store.get_metadata(dataset_id), store.load_arrays(dataset_id)
    if column not in arrays:
        raise InputError(f"there is no column {column!r}; the data has {', '.join(arrays)}.")
    keys = arrays[column]
    if any(array.shape[:1] != keys.shape for array in arrays.values()):
        raise InputError(f"{column!r} must have one value for each row of every other column.")
    if (missing_rows := np.flatnonzero(find_missing(keys))).size:
        raise InputError(f"row {missing_rows[0] + 1} has no value in the column {column!r}.")
    first_rows = np.sort(np.unique(keys, return_index=True)[1])
    if len(first_rows) > MAX_DATASETS:
        raise InputError(
            f"{column!r} has {len(first_rows):,} different values; the limit is {MAX_DATASETS:,}."
        )
    ignored = metadata.ignored if column in metadata.design else [*metadata.ignored, column]
    parts = []
    for key in keys[first_rows]:
        rows = {name: array[keys == key] for name, array in arrays.items()}
        name = f"{column} = {key if is_text(keys) else format(key, '.15g')}"[:200]
        part = Dataset(rows, tuple(metadata.design))
        parts.append(store.add_dataset(name, part, ignored, [f"Rows of {metadata.name}."]))
    return parts
