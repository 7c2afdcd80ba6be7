"""Splits a text file into rows of cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from abcboard_core.errors import InputError
from abcboard_core.limits import MAX_ROWS, check_counts
from abcboard_core.readers.cells import is_missing, is_number, is_value
from abcboard_core.readers.options import DecimalMark, ReadOptions, Separator

_SEPARATORS: dict[Separator, str] = {
    "tab": "\t",
    "semicolon": ";",
    "bar": "|",
    "comma": ",",
    "space": " ",
}
_MAX_EXTRA_ROWS = 1000  # titles and blank rows, which count until the table has been located
_SENTINEL = "\N{END OF TEXT}"
_QUOTED_ROW_NAME = re.compile(r'(?:"[^"]*"[\t;|, ])+[^"\s]')

Rows = dict[int, list[str]]
"""The non-blank rows by row number, from 1."""


@dataclass(frozen=True)
class Grid:
    """Unparsed cells, with the parsing hints that the file's format implies."""

    rows: Rows
    decimal: DecimalMark | None = None
    default_decimal: DecimalMark | None = "point"
    is_first_column_quoted: bool = False
    """Whether it is quoted while the numbers are not, which is how R writes row names."""
    notes: list[str] = field(default_factory=list)


def read_text_grid(content: bytes, options: ReadOptions) -> Grid:
    from charset_normalizer import from_bytes

    check_counts(rows=max(content.count(b"\n"), content.count(b"\r")) - _MAX_EXTRA_ROWS)
    # Numbers give the library no language to rank by, and it would decode UTF-8 as cp1252.
    matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    text = min(map(str, matches), key=len, default=None)
    if text is None or "\0" in text:
        raise InputError("The file is not a table. Upload CSV, TSV, .xlsx, .npy or .npz.")

    lines = [line.strip() for line in text[:200_000].splitlines()]
    if not (options.separator or options.decimal) and _is_decimal_comma_column(lines[:300]):
        note = "Read as one column with decimal commas. Set separator to comma if it is two."
        return Grid(_split_rows(text, "tab"), default_decimal=None, notes=[note])
    sample = [line for line in lines if line and not line.startswith("#")][:200]
    separator = options.separator or _infer_separator(sample, options.decimal)
    return Grid(
        _split_rows(text, separator),
        # Semicolons come from locales with a decimal comma, where 1.234 can be 1234.
        default_decimal="comma" if separator == "semicolon" else "point",
        is_first_column_quoted=any(map(_QUOTED_ROW_NAME.match, sample[1:][-2:])),
    )


def collect_rows(records: Iterable[list[str]]) -> Rows:
    """Number the records and drop the blank ones. Raise as soon as a size limit is exceeded."""
    rows, cell_count = {}, 0
    for number, record in enumerate(records, start=1):
        cell_count += len(record)
        if len(record) > 100 or number % 1000 == 0:
            check_counts(number - _MAX_EXTRA_ROWS, len(record) - 1, cell_count - MAX_ROWS)
        if any(row := list(map(str.strip, record))):
            rows[number] = row
    return rows


def _read_records(lines: Iterable[str], separator: Separator) -> Iterator[list[str]]:
    # pandas.read_csv pads short rows and shifts long ones, which hides their cell counts.
    if separator == "space":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=_SEPARATORS[separator], skipinitialspace=True)


def _split_rows(text: str, separator: Separator) -> Rows:
    if separator != "space":
        check_counts(cells=text.count(_SEPARATORS[separator]) - MAX_ROWS)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if long_line := re.search(r"^.{1000000}", text, re.MULTILINE):
        number = text.count("\n", 0, long_line.start()) + 1
        raise InputError(f"Row {number} is over the limit of 1,000,000 characters.")
    # In a table of one column, pandas writes a missing value as "". Directly above a column name,
    # "" is the blank row below a title.
    lines = io.StringIO(re.sub(r'^""$(?!\n"?[^\W\d])', "NA", text, flags=re.MULTILINE))
    try:
        rows = collect_rows(_read_records(chain(lines, [_SENTINEL]), separator))
    except csv.Error as error:
        raise InputError(f"The file is not a table, or a quote is never closed: {error}") from None
    number, last_row = rows.popitem()
    if last_row != [_SENTINEL]:
        raise InputError(f'Row {number}: a quote (") is opened and never closed.')
    return rows


def _infer_separator(sample: list[str], decimal: DecimalMark | None) -> Separator:
    """Select the separator that splits the lines with digits into the most valid values."""
    lines = [line[:2000] for line in sample if re.search(r"\d", line)]

    def compute_score(separator: Separator) -> float:
        rows = [next(_read_records([line], separator)) for line in lines]
        if 2 * sum(len(row) > 1 for row in rows) < len(rows) or separator == decimal:
            return 0
        cells = [cell.strip() for row in rows for cell in row[:20]]
        valid_count = sum(map(is_value, cells))
        # A cell that still has a digit beside another separator was split incorrectly.
        invalid_count = sum(
            not is_value(cell) and bool(re.search(r"\d\s*[\t;|,]|[\t;|,]\s*-?\d", cell))
            for cell in cells
        )
        return valid_count / (valid_count + invalid_count or 1)

    if compute_score(best := max(_SEPARATORS, key=compute_score)):
        return best
    # One column, or rows whose last cells are empty: only the header can contain the separator.
    present = (name for name, mark in _SEPARATORS.items() if any(mark in line for line in sample))
    return next((name for name in present if name not in ("space", decimal)), "tab")


def _is_decimal_comma_column(lines: list[str]) -> bool:
    """Return whether "1,5" is one number and not two. Raise if `lines` are ambiguous."""
    start = next((index for index, line in enumerate(lines) if is_number(line)), len(lines))
    body = [line for line in lines[start:] if re.match(r"(?!#).*\d", line)]
    example = next((line for line in body if "," in line), None)
    if example is None or not all(map(is_number, body)):
        return False
    header = next((line for line in reversed(lines[:start]) if not is_missing(line)), "")
    if re.search(r",(?! )", re.sub(r'"[^"]*"', "", header)):
        return False
    is_one_name = len(next(csv.reader([header[:2000]]))) == 1 and not header.startswith("#")
    if is_one_name or (not header and any(re.search(r",0\d|^-0,", line) for line in body)):
        return True
    raise InputError(
        f"Row {lines.index(example) + 1}: {example[:40]!r} could be one number or two. "
        "Set separator to comma for two columns, or decimal to comma for one."
    )
