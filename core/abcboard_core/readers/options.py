"""Options for reading a data file: the roles of its columns, and its format where ambiguous."""

from typing import Literal

from pydantic import PositiveInt

from abcboard_core.spec.base import SpecModel

DecimalMark = Literal["point", "comma"]
Separator = Literal["tab", "semicolon", "bar", "comma", "space"]


class ColumnChoice(SpecModel):
    """Numeric columns in neither list are fitted. Text columns in neither list are ignored."""

    design: list[str] = []
    """Columns that the model may read but that are not fitted: times, doses, labels."""
    ignored: list[str] = []
    """Columns that a run excludes."""


class ReadOptions(ColumnChoice):
    """An option that is not set is inferred from the file."""

    separator: Separator | None = None
    """The delimiter between cells."""
    decimal: DecimalMark | None = None
    """The decimal mark."""
    header: Literal["yes", "no"] | None = None
    """Whether a row of column names precedes the data."""
    header_row: PositiveInt | None = None
    """The number of the row of column names, from 1."""
    dates: Literal["day_first", "month_first"] | None = None
    """How to read 01/02/2024."""
    sheet: str | None = None
    """The Excel sheet; by default the first with a number."""
    skip: list[str] = []
    """Columns that are not parsed or stored."""
