"""Locates the table among a file's rows: its header, its body and its row labels."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from abcboard_core.dataset import UNNAMED
from abcboard_core.errors import InputError
from abcboard_core.limits import check_counts
from abcboard_core.readers.cells import Column, is_missing, is_value, is_value_like
from abcboard_core.readers.grid import Grid, Rows
from abcboard_core.readers.header import find_header, is_comment, is_row_counter, parse_names
from abcboard_core.readers.options import ReadOptions

_SAMPLE_SIZE = 300
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average|median)\W*", re.IGNORECASE)
_MARKDOWN_RULE = re.compile(r"(:?-{3,}:?)?")
_INDEX_NAME = re.compile(r"unnamed: 0|index|idx|id|row|no\.?|nr\.?|#", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    columns: list[Column]
    notes: list[str]
    index_name: str | None
    """The name assigned to a first column that the header leaves unnamed."""


def has_values(cells: Sequence[str], predicate: Callable[[str], bool] = is_value_like) -> bool:
    """Return whether at least half of the first non-missing `cells` satisfy `predicate`."""
    sample = list(islice((cell for cell in cells if not is_missing(cell)), _SAMPLE_SIZE))
    return 2 * sum(map(predicate, sample)) >= len(sample) > 0


def find_table(grid: Grid, options: ReadOptions) -> Layout:
    rows = {number: row for number, row in grid.rows.items() if not _is_markdown(row)}
    numbers = [number for number, row in rows.items() if not is_comment(row)]
    sample = list(islice((rows[n] for n in numbers if any(map(is_value, rows[n]))), _SAMPLE_SIZE))
    if not sample:
        for number, row in rows.items():
            for cell in filter(is_value_like, row):
                raise InputError(f"Row {number}: {cell[:40]!r} is not a number, nor is any cell.")
        raise InputError("The file holds no numbers.")
    width, _ = Counter(map(len, reversed(sample))).most_common(1)[0]
    sample = [row for row in sample if len(row) == width][-100:]
    value_indices = [i for i, cells in enumerate(zip(*sample, strict=True)) if has_values(cells)]

    header, preamble, body = find_header(rows, numbers, value_indices, options)
    footnotes = []
    while body[1:] and _is_footnote(rows[body[-1]], width, value_indices):
        footnotes.append(body.pop())
    table = {number: rows[number] for number in body}
    names, has_row_names = parse_names(grid, header, table, width, value_indices, options)
    width = max(width, len(names))
    check_counts(len(body), width - 1, len(body) * (width - 1))
    columns = _extract_columns(table, names or [""] * width)

    # A data set's id hashes its notes, so rewording one changes the id of a repeated upload.
    notes = []
    if title_count := len(preamble) - bool(names):
        notes.append(f"Skipped {title_count} row(s) above the table, from row {preamble[0]}.")
    if not names:
        notes.append("The file has no header, so the columns are named in order.")
    if not names and len(body) == 1 and len(columns) > 2:
        notes.append("The one row is one observation. For a sample, put one value on each row.")
    if footnotes:
        notes.append(f"Skipped the text below the table, from row {footnotes[-1]}.")
    if count := body[-1] - body[0] + 1 - len(body):
        notes.append(f"Skipped {count} blank or comment row(s) in the table. Write NA for a gap.")
    first = columns[0]
    is_unnamed = bool(names and columns[1:] and not first.name)
    if is_unnamed and (has_row_names or grid.is_first_column_quoted):
        is_index = all(map(is_value, first.cells))
    else:
        is_index = bool(is_unnamed or _INDEX_NAME.fullmatch(first.name))
        is_index = is_index and len(columns) > 1 and is_row_counter(first.cells)
    if is_index:
        notes.append("Left out the first column, which numbers the rows.")
    columns = _assign_names(columns[is_index:])
    return Layout(columns, notes, columns[0].name if is_unnamed and not is_index else None)


def _is_markdown(row: list[str]) -> bool:
    """Return whether `row` is a code fence, or the rule below a Markdown table's header."""
    return row[0].startswith("```") or all(map(_MARKDOWN_RULE.fullmatch, row))


def _is_footnote(row: list[str], width: int, value_indices: list[int]) -> bool:
    # A full-width row with one word in a text column is an observation without values.
    is_label = 0 not in value_indices and len(row) == width and " " not in row[0]
    is_text = not (is_value_like(row[0]) or is_missing(row[0]) or any(row[1:]))
    return is_text and not is_label and (len(value_indices) > 1 or len(row) < width)


def _extract_columns(table: Rows, names: list[str]) -> list[Column]:
    """Return the columns that have a name or a non-empty cell."""
    width, numbers, rows = len(names), list(table), list(table.values())
    cells = (item for row in rows[:_SAMPLE_SIZE] for item in enumerate(row[:width], start=1))
    min_width = max((position for position, cell in cells if is_value(cell)), default=1)
    for number, row in table.items():
        if len(row) != width:
            if len(row) < min_width or any(row[width:]):
                raise InputError(
                    f"Row {number} has {len(row)} cell(s) where the others have {width}. "
                    "Write NA for an empty cell, and quote one that holds the separator."
                )
            row[:] = (row + [""] * width)[:width]
    total = next(filter(_TOTAL.fullmatch, rows[-1]), None)
    if total and not any(total in row for row in rows[:-1]):
        raise InputError(f"Row {numbers[-1]} is a {total!r} row, not an observation. Remove it.")
    columns = (Column(name, [row[i] for row in rows], numbers) for i, name in enumerate(names))
    return [column for column in columns if column.name or any(column.cells)]


def _assign_names(columns: list[Column]) -> list[Column]:
    by_name: dict[str, Column] = {}
    for position, column in enumerate(columns, start=1):
        name = " ".join(column.name.split())[:200]
        name = name or (f"{UNNAMED}_{position}" if columns[1:] else UNNAMED)
        if name in by_name:
            raise InputError(f"Two columns are named {name[:40]!r}. Give each a unique name.")
        by_name[name] = replace(column, name=name)
    return list(by_name.values())
