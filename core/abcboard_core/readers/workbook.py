"""Converts a sheet of an Excel workbook to rows of cells."""

import io
import warnings
from datetime import datetime
from itertools import chain
from typing import Any

from abcboard_core.errors import InputError
from abcboard_core.limits import MAX_ROWS, check_counts
from abcboard_core.readers.cells import Column, infer_decimal_mark, is_value
from abcboard_core.readers.grid import Grid, Rows, collect_rows
from abcboard_core.readers.options import DecimalMark, ReadOptions

_POINT_PLACEHOLDER = "\0"  # the decimal mark of a numeric cell; XML text cannot contain NUL
_MIN_DATE_YEAR = 1950  # a later value is a timestamp, even where its format hides the date


def read_workbook_grid(content: bytes, options: ReadOptions) -> Grid:
    # pandas.read_excel turns "#DIV/0!" into NaN, and loads a sheet before its size can be checked.
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        names = [sheet.title for sheet in book.worksheets]
        if options.sheet is not None and options.sheet not in names:
            raise InputError(
                f"there is no {options.sheet!r} among {', '.join(names)}.", field="sheet"
            )
        for name in names if options.sheet is None else [options.sheet]:
            book[name].reset_dimensions()  # some programs write incorrect dimensions
            rows = collect_rows([_format_cell(c, book.epoch) for c in row] for row in book[name])
            mark = _normalize_rows(rows, options.decimal)
            if any(map(is_value, chain.from_iterable(rows.values()))):
                notes = [f"Read the sheet {name!r}, of {', '.join(names)}."] if names[1:] else []
                return Grid(rows, decimal=mark, notes=notes)
    return Grid({})


def _normalize_rows(rows: Rows, mark: DecimalMark | None) -> DecimalMark:
    """Pad `rows` to one width, and give numeric cells the decimal mark of the text cells."""
    from openpyxl.utils import get_column_letter

    width = max((i + 1 for row in rows.values() for i, cell in enumerate(row) if cell), default=0)
    check_counts(cells=len(rows) * width - MAX_ROWS)
    for row in rows.values():
        row[:] = (row + [""] * width)[:width]  # Excel omits trailing empty cells
    columns = enumerate(zip(*rows.values(), strict=True), start=1)
    mark = mark or infer_decimal_mark(
        (Column(get_column_letter(index), cells, list(rows)) for index, cells in columns), "point"
    )
    for row in rows.values():
        row[:] = [cell.replace(_POINT_PLACEHOLDER, "." if mark == "point" else ",") for cell in row]
    return mark


def _format_cell(cell: Any, epoch: datetime) -> str:
    value = cell.value
    if isinstance(value, float):
        return repr(value).replace(".", _POINT_PLACEHOLDER)
    # Under the format h:mm, openpyxl returns a duration of 24 hours or more as an early date.
    if isinstance(value, datetime) and value.year < _MIN_DATE_YEAR:
        from openpyxl.utils.datetime import from_excel, to_excel

        if not set("dy") & set(cell.number_format.lower()):
            value = from_excel(to_excel(value, epoch), timedelta=True)
    return "" if value is None else str(value)
