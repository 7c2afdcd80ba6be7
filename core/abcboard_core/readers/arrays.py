"""Reads NumPy's .npy and .npz files without unpickling."""

import math
import zipfile
from typing import IO

import numpy as np

from abcboard_core.dataset import UNNAMED, ColumnArrays, Dataset, is_text
from abcboard_core.errors import InputError
from abcboard_core.limits import MAX_TEXT_BYTES, check_counts, check_size


def read_npy(file: IO[bytes]) -> ColumnArrays:
    return _convert_numbers(_read_member(file, UNNAMED, 0))


def read_npz(archive: zipfile.ZipFile) -> ColumnArrays:
    arrays: ColumnArrays = {}
    check_counts(columns=len(archive.namelist()))
    for name in archive.namelist():
        with archive.open(name) as file:
            cell_count = sum(array.size for array in arrays.values())
            arrays |= _read_member(file, name.removesuffix(".npy"), cell_count)
    return _convert_numbers(arrays)


def _read_member(file: IO[bytes], name: str, previous_cell_count: int) -> ColumnArrays:
    """Return the array, or each field of a structured array, after validating its header."""
    npy = np.lib.format
    is_version_1 = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(
        file
    )
    fields = {field: dtype[field] for field in dtype.names or ()} or {name: dtype}
    for field, field_type in fields.items():
        if field_type.kind not in "biufU":
            raise InputError(f"{field!r} holds {field_type.name} values, not real numbers or text.")
    if 0 in shape:
        raise InputError(f"{name!r} holds no numbers.")
    check_counts(
        rows=shape[0] if shape else 1,
        columns=shape[1] if len(shape) == 2 else len(fields),
        cells=previous_cell_count + math.prod(shape) * len(fields),
    )
    check_size(repr(name), math.prod(shape) * dtype.itemsize, MAX_TEXT_BYTES)
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    return {field: array[field] for field in fields} if dtype.names else {name: array}


def _convert_numbers(arrays: ColumnArrays) -> ColumnArrays:
    """Convert the numeric arrays to float64, and split a single matrix into its columns."""
    # The round trip rejects invalid code points, and normalizes the width and the byte order.
    labels = {
        name: np.char.decode(np.char.encode(np.atleast_1d(array)))
        for name, array in arrays.items()
        if is_text(array)
    }
    numbers = Dataset.from_object({k: v for k, v in arrays.items() if k not in labels}).arrays
    converted = numbers | labels
    return (
        {name: converted[name] for name in arrays}
        if converted.keys() == arrays.keys()
        else converted
    )
