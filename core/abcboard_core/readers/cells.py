"""Classifies cells, and converts a column of them to numbers, days, hours or labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Labels
from abcboard_core.errors import InputError
from abcboard_core.readers.options import DecimalMark

_DASHES = "\N{MINUS SIGN}\N{EN DASH}\N{FULLWIDTH HYPHEN-MINUS}"
_GROUPING = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_MISSING_LABELS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
_MISSING = {*map(str.lower, _MISSING_LABELS), "n.a.", "none", "missing", "--", *f"?.-—{_DASHES}"}
_LITERALS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d{4}-[01]\d"
    r"|(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?:\d\d){1,2}"
    rf"|\d\d?[ -]{_MONTH}[ -](?:\d\d){{1,2}}|{_MONTH} (?:\d\d?,? )?\d{{4}})(?:[T ]\d.*)?",
    re.IGNORECASE,
)
TIME = re.compile(
    r"(?P<start>(?:-?\d+ days?,? \+?|-)?\d+:[0-5]\d)(?P<seconds>:[0-5]\d(?:[.,]\d+)?)?"
    r" ?(?P<meridiem>[AaPp][Mm])?|-?\d+ days?"
)
_NUMERIC_PREFIX = re.compile(
    rf"(?!\d+:\d\d)[-+<>~≤≥$€£({_DASHES} ]*([.,]?\d|inf(inity)?$|#[A-Z/0]+[!?]$)", re.I
)
_MARKS = {"point": (".", ","), "comma": (",", ".")}
# pandas drops a thousands mark at any position, and would read "2.5" as 25: validate first.
_NUMBER = {
    mark: re.compile(
        rf"[-+{_DASHES}]?(?=[{decimal}]?\d)(?:[1-9]\d{{0,2}}(?:[{group}{_GROUPING}]\d{{3}})+|\d*+)"
        rf"(?:[{decimal}]\d*+)?(?:[eEdD][-+]?\d+)?(?:\s?%)?"
    )
    for mark, (decimal, group) in _MARKS.items()
}


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING and cell != "Na"  # sodium


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values()) or cell.lower() in _LITERALS


def is_value(cell: str) -> bool:
    return bool(is_number(cell) or DATE.fullmatch(cell) or TIME.fullmatch(cell))


def is_value_like(cell: str) -> bool:
    """Also true for malformed values such as "<0.5", "12 kg" and "#DIV/0!"."""
    return _NUMERIC_PREFIX.match(cell) is not None or is_value(cell)


@dataclass(frozen=True)
class Column:
    name: str
    cells: Sequence[str]
    row_numbers: Sequence[int]

    def make_error(self, index: int, cause: str) -> InputError:
        location = f"Row {self.row_numbers[index]}, column {self.name[:40]!r}"
        return InputError(f"{location}: {self.cells[index][:40]!r} {cause}")

    def parse_labels(self) -> Labels:
        """Convert to text, with "" for a missing label. "none" and "-" are valid labels."""
        return np.array(["" if cell in _MISSING_LABELS else cell for cell in self.cells])

    def parse_numbers(self, mark: DecimalMark) -> Floats:
        """Convert to numbers (n,) with the decimal mark `mark`. A missing value is NaN."""
        import pandas as pd

        decimal, group = _MARKS[mark]
        table = str.maketrans(f"{decimal}dD{_DASHES}", ".ee---", f"{group}{_GROUPING}%")
        cells = pd.Series(self.cells, dtype=object)
        mask = cells.str.fullmatch(_NUMBER[mark])
        # One translation of the joined cells is several times faster than one for each cell.
        numbers = "\0".join(cells[mask].tolist()).translate(table).split("\0")
        values = cells[~mask].str.lower().map(_LITERALS).reindex(cells.index).astype(float)
        values[mask] = pd.Series(numbers[: mask.sum()], dtype=object).to_numpy(float)
        values[mask & cells.str.endswith("%")] /= 100
        return self._validate(values, f"a number with a decimal {mark}")

    def parse_days(self, order: str | None) -> Floats:
        """Convert dates to days since the earliest."""
        import pandas as pd

        cells = pd.Series(self.cells, dtype=object)
        cells = cells.where(cells.str.fullmatch(DATE))
        # With dayfirst, pandas would also swap the day and the month of 2024-01-02.
        day_first = (order or self._infer_date_order()) == "day_first"
        day_first &= not re.match(r"\d{4}", cells.dropna().iloc[0])
        dates = pd.to_datetime(cells, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
        return self._validate((dates - dates.min()) / pd.Timedelta(days=1), "a date")

    def parse_hours(self) -> Floats:
        """Convert durations and times of day, h:mm or h:mm:ss, to hours."""
        import pandas as pd

        cells = pd.Series(self.cells, dtype=object)
        parts = cells.where(cells.str.fullmatch(TIME)).str.extract(TIME).astype("string")
        times = parts["start"] + parts["seconds"].fillna(":00").str.replace(",", ".")
        times = times.fillna(cells.where(cells.str.fullmatch(TIME)))
        hours = (pd.to_timedelta(times, errors="coerce") / pd.Timedelta(hours=1)).to_numpy()
        offsets = parts["meridiem"].str.lower().map({"am": 0, "pm": 12}).astype(float)
        return self._validate(np.where(offsets.isna(), hours, hours % 12 + offsets), "a time")

    def _validate(self, parsed: Floats, expected: str) -> Floats:
        """Raise for the first cell that is NaN in `parsed` (n,) and is not a missing value."""
        values = np.array(parsed, dtype=float)
        for index in np.flatnonzero(np.isnan(values)).tolist():
            if not is_missing(self.cells[index]):
                fix = "Correct it, leave it empty, or skip the column."
                raise self.make_error(index, f"is not {expected}. {fix}")
        return values

    def _infer_date_order(self) -> str:
        matches = enumerate(map(DATE.fullmatch, self.cells))
        numeric = {index: match for index, match in matches if match and match["first"]}
        if any(int(match["first"]) > 12 or match["mark"] == "." for match in numeric.values()):
            return "day_first"
        if not numeric or any(int(match["second"]) > 12 for match in numeric.values()):
            return "month_first"
        cause = "could have the day or the month first. Set dates to day_first or month_first."
        raise self.make_error(min(numeric), cause)


def infer_decimal_mark(columns: Iterable[Column], default: DecimalMark | None) -> DecimalMark:
    """Return the mark of the first cell that is a number under only one mark.

    Without such a cell, "1.234" and "1,234" are rejected unless their mark is `default`.
    """
    error = None
    for column in columns:
        for index, cell in enumerate(column.cells):
            if "." not in cell and "," not in cell:
                continue
            point, comma = (pattern.fullmatch(cell) for pattern in _NUMBER.values())
            if bool(point) != bool(comma):
                return "point" if point else "comma"
            if point and error is None and (default is None or _MARKS[default][0] not in cell):
                cause = "could be a decimal or thousands. Set decimal to point or comma."
                error = column.make_error(index, cause)
    if error:
        raise error
    return default or "point"
