"""Hashes that identify content."""

import hashlib
from collections.abc import Iterable

from abcboard_core.dataset import ColumnArrays, is_text


def compute_digest(parts: Iterable[bytes]) -> str:
    """Hash `parts` into a 16-digit id, so that identical uploads are stored once."""
    hashes = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(hashes).hexdigest()[:16]


def compute_values_digest(arrays: ColumnArrays) -> str:
    """Hash the shapes and values of `arrays`, but not their names."""
    parts = []
    for array in arrays.values():
        # Text can have the same bytes as numbers. Stored ids hash float64 without its dtype.
        dtype = array.dtype.str if is_text(array) else ""
        parts += [f"{array.shape}{dtype}".encode(), array.tobytes()]
    return compute_digest(parts)
