"""Size limits of uploads. The limits of a spec are defined in `spec/run.py`."""

from abcboard_core.errors import InputError

MEGABYTE = 2**20

MAX_UPLOAD_BYTES = 100 * MEGABYTE
MAX_UNPACKED_BYTES = 500 * MEGABYTE
MAX_ARCHIVE_FILES = 10_000
MAX_SOURCE_BYTES = 2 * MEGABYTE
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 5_000_000
MAX_TEXT_BYTES = 100 * MEGABYTE
"""Of a data set's text columns as NumPy unicode arrays."""


def check_size(description: str, size: int, limit: int) -> None:
    """Raise InputError, naming `description`, if `size` exceeds `limit`. Both are in bytes."""
    if size > limit:
        raise InputError(f"{description} is over the limit of {limit // MEGABYTE} MB.")


def check_counts(rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    """Raise InputError if `rows`, `columns` or `cells` exceeds its limit."""
    for unit, count, limit in (
        ("rows", rows, MAX_ROWS),
        ("columns", columns, MAX_COLUMNS),
        ("cells", cells, MAX_CELLS),
    ):
        if count > limit:
            raise InputError(f"The data is over the limit of {limit:,} {unit}.")
