"""Shards: append-only files of outputs, as little-endian float64 with one row per simulation."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, StringConstraints

from abcboard_core.arrays import Arrays, Floats, Ints
from abcboard_core.run_statistics import AbortCause

SHARD_SUFFIX = ".f8"
DTYPE = np.dtype("<f8")


class OutputLayout(NamedTuple):
    """The arrays of one output, in the order in which a row holds them."""

    names: tuple[str, ...]
    shapes: tuple[tuple[NonNegativeInt, ...], ...]
    kinds: Annotated[str, StringConstraints(pattern="^[fib]*$")]
    """Each array's NumPy type kind as the model returned it. Empty if the arrays do not restore
    the model's output, as for a data frame or a dict with entries that are not fitted."""
    is_mapping: bool
    """Whether the model returned a dict rather than one array."""
    failure: AbortCause | Literal[""] = ""
    """Why there is no output. Such a layout has no arrays, and its blocks have no shard."""

    @property
    def size(self) -> int:
        """The count of numbers in a row."""
        return sum(map(math.prod, self.shapes))

    def split_rows(self, rows: Floats) -> Arrays:
        """Split `rows` (B, size) into the named arrays, each (B, *shape)."""
        if self.failure:
            return {}
        ends = list(accumulate(map(math.prod, self.shapes)))
        parts = zip(self.names, np.split(rows, ends[:-1], axis=1), self.shapes, strict=True)
        return {
            name: np.ascontiguousarray(part).reshape(len(rows), *shape)
            for name, part, shape in parts
        }


class OutputBlock(NamedTuple):
    """Consecutive outputs of one layout in a shard."""

    shard: Annotated[str, StringConstraints(pattern=r"^([0-9a-f_-]{1,64}\.f8)?$")]
    offset: NonNegativeInt
    """In bytes."""
    row_count: PositiveInt
    layout: OutputLayout

    @property
    def row_bytes(self) -> int:
        return self.layout.size * DTYPE.itemsize

    @property
    def end_offset(self) -> int:
        return self.offset + self.row_count * self.row_bytes


def join_arrays(arrays: Arrays) -> Floats:
    """Convert outputs, each (B, *shape), to the (B, size) rows of a shard."""
    parts = [array.reshape(len(array), -1) for array in arrays.values()]
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.hstack(parts), DTYPE)


def append_block(path: Path, rows: Floats, layout: OutputLayout) -> OutputBlock:
    """Append a result of `join_arrays` to the shard `path`, which has one writer."""
    if layout.failure:
        return OutputBlock("", 0, len(rows), layout)
    with path.open("ab") as file:
        offset = file.tell()
        file.write(rows.ravel().data)
    return OutputBlock(path.name, offset, len(rows), layout)


def select_blocks(blocks: Sequence[OutputBlock], rows: Ints) -> Iterator[tuple[OutputBlock, Ints]]:
    """Yield each block that holds some of the ascending `rows`, with those rows' indices in it."""
    starts = np.cumsum([0, *(block.row_count for block in blocks)])
    bounds = np.searchsorted(rows, starts)
    for index in np.flatnonzero(np.diff(bounds)).tolist():
        yield blocks[index], rows[bounds[index] : bounds[index + 1]] - starts[index]


def read_rows(
    directory: Path, selection: Sequence[tuple[OutputBlock, Ints]]
) -> Iterator[tuple[OutputLayout, Floats]]:
    """Read a result of `select_blocks`, as (B, size) rows for each run of one layout."""

    def read_block(block: OutputBlock, rows: Ints) -> Floats:
        if block.layout.failure:
            return np.empty((len(rows), 0))
        first, count = int(rows[0]), int(rows[-1] - rows[0]) + 1
        offset, size = block.offset + first * block.row_bytes, block.layout.size
        numbers = np.fromfile(directory / block.shard, DTYPE, count * size, offset=offset)
        return numbers.reshape(count, size)[slice(None) if count == len(rows) else rows - first]

    for layout, group in groupby(selection, key=lambda pair: pair[0].layout):
        yield layout, np.concatenate([read_block(*pair) for pair in group])
