"""Distinguishes a table's column names from titles, units and malformed data rows."""

import re
from collections.abc import Sequence

from abcboard_core.errors import InputError
from abcboard_core.readers.cells import TIME, is_missing, is_number, is_value, is_value_like
from abcboard_core.readers.grid import Grid, Rows
from abcboard_core.readers.options import ReadOptions

_UNIT_SYMBOL = (
    r"(?:[-%]|°[CF]|[pnuµμmck]?(?:m|g|s|l|L|M|mol|V|Hz|Pa)[23²³]?|sec|min|hrs?|h|d|yr|a\.u\."
    r"|(?:sec|second|min|minute|hour|day|week|year)s|cells|OD\d{3}|CFU|RFU|AU|pp[mb])"
)
_UNIT = re.compile(rf"[(\[].*[)\]]|(?:{_UNIT_SYMBOL}|1(?=/))(?:/{_UNIT_SYMBOL})*")
_UNIT_OR_NAME = re.compile(r"hour|day|year|counts?")
_NON_DETECT = re.compile(r"n\.?d\.?|bdl|blq|bql|l?lo[dq]|tntc|not detected", re.IGNORECASE)


def is_comment(row: list[str]) -> bool:
    # "#N/A" and "#DIV/0!" are spreadsheet values.
    return row[0].startswith("#") and not (is_missing(row[0]) or is_value_like(row[0]))


def is_row_counter(cells: Sequence[str]) -> bool:
    """Return whether `cells` are consecutive integers from 0 or 1."""
    return all(cell == str(index) for index, cell in enumerate(cells, int(cells[0] != "0")))


def find_header(
    rows: Rows, numbers: list[int], value_indices: list[int], options: ReadOptions
) -> tuple[int | None, list[int], list[int]]:
    """Return the row numbers of the header, of all rows up to and including it, and of the body.

    `numbers` are the rows that are not comments. `value_indices` are the numeric columns.
    """
    if options.header_row is None:
        start = _find_body([rows[n] for n in numbers[:1000]], value_indices, options.header)
        body = numbers[start:]
        # NumPy writes its header as a comment.
        preamble = numbers[:start] or [n for n in rows if body and n < body[0]][-1:]
        if preamble[1:] and _is_units(rows[preamble[-1]], rows[preamble[-2]]):
            preamble.pop()
        elif options.header is None:
            _check_unique_header(rows, preamble, value_indices)
    elif options.header_row in rows:
        preamble = [number for number in rows if number <= options.header_row]
        body = [number for number in numbers if number > options.header_row]
        if body and _is_units(rows[body[0]], rows[options.header_row]):
            del body[0]
    else:
        raise InputError(
            f"row {options.header_row} is blank or does not exist.", field="header_row"
        )
    if not body:
        raise InputError("The file has a header and no rows below it.")
    if set(rows[body[0]]) <= {"", "-"}:
        raise InputError(f"Row {body[0]} holds only dashes. Remove it if it is units, or write NA.")
    return preamble[-1] if preamble and options.header != "no" else None, preamble, body


def _find_body(rows: list[list[str]], value_indices: list[int], header: str | None) -> int:
    """Return the index of the first data row, which may contain malformed values."""
    values = [[row[i] for i in value_indices if i < len(row)] for row in rows]

    def is_numeric(cell: str) -> bool:
        is_prefixed = re.fullmatch(r"[a-z.]+ -?\d+[.,]\d+", cell)  # "ca. 1.5"
        return bool(is_value_like(cell) or is_prefixed) and not cell.startswith("1/s")

    def is_data(cells: list[str]) -> bool:
        return any(cells) and all(is_value(cell) or is_missing(cell) for cell in cells)

    def is_names(index: int) -> bool:
        count = sum(not is_numeric(cell) and not is_missing(cell) for cell in values[index])
        # R omits the name of its row labels, which shortens the header by one cell.
        is_short = not rows[index][0] or len(rows[index]) == max(value_indices, default=0)
        return count >= max(len(value_indices) - is_short, 1)

    start = next((index for index, cells in enumerate(values) if is_data(cells)), len(rows))
    candidates = list(filter(is_names, range(min(start + 2, len(rows)))))
    # A title can be a year.
    if max(candidates, default=0) > start and sum(map(bool, rows[start])) == 1 < len(value_indices):
        return candidates[-1] + 1
    if above := [index for index in candidates if index < start]:
        below = range(above[-1] + 1, start)
        return next(
            (i for i in below if any(map(is_numeric, values[i])) or not any(values[i])), start
        )
    if start == len(rows):
        return 0
    # pandas names unnamed columns 0, 1, 2.
    first, *others = rows[start:]
    positions = [str(index) for index in range(len(first))]
    if (
        not header
        and first == positions
        and others
        and not any(c.isdigit() for r in others for c in r)
    ):
        raise InputError(
            f"The first row, {', '.join(first)}, could be data or the columns' names. "
            "Set header to yes or no."
        )
    is_header = len(first) > 1 and first == ["", *positions[:-1]]
    # Plate readers name their columns by the time of each reading.
    is_header |= all(map(TIME.fullmatch, values[start])) and any(
        map(is_number, others[0] if others else [])
    )
    return start + (header == "yes" or (header is None and is_header))


def _is_units(row: list[str], names: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    if all(cell[0] in "([" and cell[-1] in ")]" for cell in cells):
        return True
    unit_count = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    is_all_units = unit_count + sum(bool(_UNIT_OR_NAME.fullmatch(c)) for c in cells) == len(cells)
    is_mostly_units = 2 * unit_count >= len(cells) and not _is_title(names)
    # Single letters are as likely to be names.
    is_text = max(map(len, row)) > 1 and not any(map(is_value, row))
    return (
        (is_all_units or is_mostly_units)
        and is_text
        and len(row) == len(names)
        and all(names[1:] or names)
    )


def _is_title(row: list[str]) -> bool:
    return bool(re.search(r"[ :=]", row[0])) or any(map(is_value, row))


def _check_unique_header(rows: Rows, preamble: list[int], value_indices: list[int]) -> None:
    """Raise if the last row of `preamble` could instead be data below the header."""
    if len(preamble) < 2 or preamble[-2] != preamble[-1] - 1:
        return
    above, last = rows[preamble[-2]], rows[preamble[-1]]
    cells = [last[index] for index in value_indices if index < len(last)]
    names = list(filter(None, above))
    if not cells or len(above) != len(last) or len(set(names)) < sum(map(bool, last)):
        return
    has_title = any(_is_title(rows[n]) for n in preamble[-3:-1] if n >= preamble[-1] - 2)
    if not has_title or all(map(_NON_DETECT.fullmatch, cells)):
        raise InputError(
            f"Row {preamble[-1]}: {cells[0][:40]!r} is not a number, and could be a value, a unit "
            "or a column name. Correct the value, put units in brackets, or set header_row to "
            f"{preamble[-1]} if that row holds the names."
        )


def parse_names(
    grid: Grid,
    number: int | None,
    table: Rows,
    width: int,
    value_indices: list[int],
    options: ReadOptions,
) -> tuple[list[str], bool]:
    """Return the names in row `number` ([] for a title), and whether column 0 holds R row names."""
    if number is None:
        return [], False
    names, first_number = grid.rows[number], next(iter(table))
    is_commented = is_comment(names) and len(names) - (names[0] == "#") >= width
    if is_commented:
        names = names[1:] if names[0] == "#" else [names[0].lstrip("# "), *names[1:]]
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if len(names) == width - 1 and _has_row_names(grid, number, table, options):
        return ["", *names], True
    is_title = names[0] and sum(map(bool, names)) == 1 < min(
        sum(map(bool, table[first_number])), width
    )
    if is_title or (is_commented and len(names) != width):
        return [], False
    if not value_indices or not value_indices[-1] < len(names) <= width:
        raise InputError(
            f"Row {number} has {len(names)} names, and row {first_number} has {width} cells. "
            "Give each column one name, or set separator or header."
        )
    if is_value(names[0]) and not options.header_row:
        for cell in (name for name in names if not is_value(name)):
            raise InputError(f"Row {number}: {cell[:40]!r} is not a number, unlike the first cell.")
    return names + [""] * (width - len(names)), False


def _has_row_names(grid: Grid, number: int, table: Rows, options: ReadOptions) -> bool:
    """Return whether the header in row `number`, one name short, omits the first column's name."""
    names, rows = grid.rows[number], list(table.values())
    labels = [row[0] for row in rows]
    last_cells = [cell for row in rows for cell in row[len(names) :]]
    if is_comment(names) or not any(last_cells) or len(set(labels)) < len(labels):
        return False
    if grid.is_first_column_quoted or (rows[1:] and is_row_counter(labels)):
        return True
    is_title = len(names) == 1 and _is_title(names)
    if is_title or not rows[1:] or any(is_value(label) and not label.isdigit() for label in labels):
        return False
    # A row of integers can be decimal commas, and a last column of text can be unnamed remarks.
    is_certain = (
        names[1:] and is_value(last_cells[0]) and not "".join(rows[0]).replace("-", "").isdigit()
    )
    if is_certain or options.header == "yes" or options.header_row:
        return True
    raise InputError(
        f"Row {number} has {len(names)} names, and the rows below have {len(names) + 1} cells. "
        "Set header to yes if the first column holds row names, or give each column one name."
    )
