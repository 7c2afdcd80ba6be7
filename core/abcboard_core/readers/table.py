"""Reads a data file of any supported format into a data set."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abcboard_core.dataset import ColumnArrays, Dataset
from abcboard_core.errors import InputError
from abcboard_core.limits import MAX_TEXT_BYTES, MAX_UPLOAD_BYTES, check_counts, check_size
from abcboard_core.readers.archive import open_zip, wrap_parse_errors
from abcboard_core.readers.arrays import read_npy, read_npz
from abcboard_core.readers.cells import DATE, TIME, Column, infer_decimal_mark, is_missing, is_value
from abcboard_core.readers.grid import Grid, read_text_grid
from abcboard_core.readers.layout import find_table, has_values
from abcboard_core.readers.options import ReadOptions
from abcboard_core.readers.workbook import read_workbook_grid

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_RATIO = re.compile(r"\d+:(?![0-5]\d$)\d+")  # a dilution such as "1:100"
_NOTES = {
    "date": "holds dates, read as days since the earliest.",
    "time": "holds times, read as h:mm or h:mm:ss and converted to hours.",
    "text": "holds text, so it can be a design column but cannot be fitted.",
}


@dataclass(frozen=True)
class ParseResult:
    arrays: ColumnArrays
    """Every column, including the ignored ones."""
    dataset: Dataset
    """The fitted and design columns."""
    notes: list[str]
    """The assumptions and exclusions made while parsing."""


def read_data(content: bytes, options: ReadOptions | None = None) -> ParseResult:
    """Detect the format from `content`, regardless of the file name, and parse it."""
    options = options or ReadOptions()
    check_size("The file", len(content), MAX_UPLOAD_BYTES)
    if content.startswith(b"\x93NUMPY"):
        with wrap_parse_errors("a NumPy array"):
            return _assign_roles(read_npy(io.BytesIO(content)), options)
    if content.startswith(_XLS_MAGIC):
        raise InputError("This is an old or protected Excel file. Save it as .xlsx or as CSV.")
    if not content.startswith((b"PK\3\4", b"PK\5\6")):
        return _parse_grid(read_text_grid(content, options), options)
    with wrap_parse_errors(".xlsx or .npz"):
        archive = open_zip(io.BytesIO(content), MAX_UPLOAD_BYTES)
        if all(name.endswith(".npy") for name in archive.namelist()):
            return _assign_roles(read_npz(archive), options)
        if "[Content_Types].xml" not in archive.namelist():
            raise InputError("This archive is not .xlsx or .npz. Save the table as .xlsx or CSV.")
        grid = read_workbook_grid(content, options)
    return _parse_grid(grid, options)


def _parse_grid(grid: Grid, options: ReadOptions) -> ParseResult:
    layout = find_table(grid, options)
    notes = grid.notes + layout.notes
    columns = {column.name: column for column in layout.columns}
    if unknown := [name for name in options.skip if name not in columns]:
        raise InputError(
            f"there is no column {unknown[0]!r} among {', '.join(columns)}.", field="skip"
        )

    types, text_bytes = {}, 0
    for name, column in columns.items():
        is_design = name in options.design
        column_type = _infer_type(column, is_design or name in options.ignored)
        # A unicode array pads every element to the longest, at 4 bytes a character.
        size = 4 * len(column.cells) * max(map(len, column.cells)) if column_type == "text" else 0
        if name in options.skip:
            notes.append(f"Left out {name!r}, as asked.")
        elif not is_design and all(map(is_missing, column.cells)):
            notes.append(f"Left out {name!r}, which is empty.")
        elif not is_design and text_bytes + size > MAX_TEXT_BYTES:
            notes.append(f"Left out {name!r}, whose text is over the size limit.")
        else:
            text_bytes += size
            check_size(f"With the design column {name!r}, the text", text_bytes, MAX_TEXT_BYTES)
            types[name] = column_type
            notes += [f"{name!r} {_NOTES[column_type]}"] if column_type in _NOTES else []
    if not (numeric := [columns[name] for name in types if types[name] == "number"]):
        raise InputError(" ".join(["The file has no column of numbers.", *notes]))
    check_counts(columns=len(types), cells=len(types) * len(numeric[0].cells))

    mark = options.decimal or grid.decimal or infer_decimal_mark(numeric, grid.default_decimal)
    arrays: ColumnArrays = {}
    for name, column_type in types.items():
        column = columns[name]
        if column_type == "date":
            arrays[name] = column.parse_days(options.dates)
        elif column_type == "time":
            arrays[name] = column.parse_hours()
        else:
            arrays[name] = (
                column.parse_labels() if column_type == "text" else column.parse_numbers(mark)
            )
    design = [name for name in types if types[name] in ("date", "time")]
    ignored: list[str] = []
    if (index_name := layout.index_name) and types.get(index_name) == "number":
        # An index is never a measurement. In ascending order it is likely to be the time.
        is_sorted = np.all(arrays[index_name][1:] >= arrays[index_name][:-1])
        (design if is_sorted else ignored).append(index_name)
        notes.append(f"The first column has no name. It is stored as {index_name!r}, not fitted.")
    return _assign_roles(arrays, options, notes, design, ignored, numeric[0].row_numbers)


def _infer_type(column: Column, is_unfitted: bool) -> str:
    """Return "text", "date", "time" or "number"."""
    # "1A" and "10 mM" are malformed numbers in a fitted column, and labels in any other.
    if not (has_values(column.cells, is_value) if is_unfitted else has_values(column.cells)):
        return "text"
    first = next(cell for cell in column.cells if not is_missing(cell))
    if TIME.fullmatch(first):
        is_ratio = any(map(_RATIO.fullmatch, column.cells))
        return "text" if is_ratio else "time"
    return "date" if DATE.fullmatch(first) else "number"


def _assign_roles(
    arrays: ColumnArrays,
    options: ReadOptions,
    notes: Sequence[str] = (),
    design: Sequence[str] = (),
    ignored: Sequence[str] = (),
    row_numbers: Sequence[int] | None = None,
) -> ParseResult:
    """`design` and `ignored` are the inferred roles, which `options` override."""
    design = [*(name for name in design if name not in options.ignored), *options.design]
    ignored = [*(name for name in ignored if name not in options.design), *options.ignored]
    dataset = Dataset.from_columns(arrays, design, ignored)
    dataset.validate_values(row_numbers)
    return ParseResult(arrays, dataset, list(notes))
