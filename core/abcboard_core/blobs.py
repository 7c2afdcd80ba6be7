"""Encodes and decodes pyABC's summary statistic blobs: NumPy arrays, CSV and Parquet tables."""

import csv
import io
import math
from functools import lru_cache
from typing import Any

import numpy as np

from abcboard_core.arrays import Arrays
from abcboard_core.limits import MAX_CELLS, MAX_UPLOAD_BYTES


def encode_arrays(arrays: Arrays) -> dict[str, bytes]:
    """Return the bytes of np.save for each array. Caching the header is 20 times faster."""
    return {name: _encode_header(array.shape) + array.tobytes() for name, array in arrays.items()}


@lru_cache(maxsize=256)
def _encode_header(shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": np.dtype(float).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def decode_numeric_blob(name: str, blob: bytes) -> Arrays:
    """Decode an array as {name: array}, or a table as {"name: column": array}, without unpickling.

    Return {} for text, objects and corrupt blobs, so that the rest of the history stays usable.
    """
    try:
        if blob.startswith(b"\x93NUMPY\x01"):
            start = 10 + int.from_bytes(blob[8:10], "little")
            shape, is_fortran_order, dtype = _decode_header(blob[8:start])
            flat = np.frombuffer(blob, dtype, offset=start)
            columns = {name: flat.reshape(shape or 1, order="F" if is_fortran_order else "C")}
        else:
            table = _decode_parquet(blob) if blob.startswith(b"PAR1") else _decode_csv(blob)
            columns = {f"{name}: {column}": values for column, values in table.items()}
    except Exception:  # binary parsers raise arbitrary exception types on corrupt input
        return {}
    return {
        key: values.astype(float)
        for key, values in columns.items()
        if values.dtype.kind in "biuf" and values.size
    }


@lru_cache(maxsize=64)
def _decode_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return (shape, fortran_order, dtype). Cached, because parsing dominates np.load's time."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def _decode_csv(blob: bytes) -> dict[str, Any]:
    """Decode the numeric columns. pyABC quotes non-numeric values, and writes the index first."""
    if blob.count(b",") > MAX_CELLS:
        return {}
    rows = csv.reader(io.StringIO(blob.decode()), quoting=csv.QUOTE_NONNUMERIC)
    _, *columns = zip(*rows, strict=True)
    return {
        str(column_name): np.array([math.nan if cell == "" else cell for cell in cells])
        for column_name, *cells in columns
        if not any(cell and isinstance(cell, str) for cell in cells)
    }


def _decode_parquet(blob: bytes) -> dict[str, Any]:
    """Decode the columns. pyABC writes Parquet only where the optional pyarrow is installed."""
    import pyarrow.parquet

    if hasattr(pyarrow, "PyExtensionType"):  # the old versions that can unpickle a column's type
        return {}
    file = pyarrow.parquet.ParquetFile(io.BytesIO(blob))
    metadata = file.metadata
    size = sum(
        metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)
    )
    if metadata.num_rows * metadata.num_columns > MAX_CELLS or size > MAX_UPLOAD_BYTES:
        return {}
    index = file.schema_arrow.pandas_metadata["index_columns"]
    table = file.read([name for name in file.schema_arrow.names if name not in index])
    return {name: table[name].to_numpy() for name in table.column_names}
