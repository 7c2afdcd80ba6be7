"""Writes stored simulations as one .npz file, with a row for each in every array."""

import zipfile
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.simulations.rounds import RoundDraws, StoredRound
from abcboard_core.simulations.shards import DTYPE, OutputLayout, read_rows, select_blocks
from abcboard_core.spec.joint_priors import compute_log_prior
from abcboard_core.spec.priors import Prior

_CHUNK_ELEMENTS = 2**20


def write_simulations(rounds: Sequence[StoredRound], reused_count: int, output_path: Path) -> None:
    """Write `rounds`, of which the first `reused_count` are reused. docs/results.md has the arrays.

    Outputs are streamed, so memory does not grow with their size.
    """
    shapes = _find_largest_shapes(rounds)
    columns = _build_draw_columns(rounds, reused_count)
    row_count = len(columns["round"])
    is_finite, sizes = np.ones(row_count, bool), np.zeros(row_count, np.int64)
    with zipfile.ZipFile(output_path, "w") as archive:
        for name, shape in shapes.items():
            row_shapes, start = np.zeros((row_count, len(shape)), np.int64), 0
            with archive.open(f"output/{name}.npy", "w", force_zip64=True) as file:
                _write_header(file, (row_count, *shape))
                for count, arrays in _iterate_outputs(rounds, int(np.prod(shape))):
                    rows, start = slice(start, start + count), start + count
                    padded = np.full((count, *shape), np.nan, DTYPE)
                    if (array := arrays.get(name)) is not None:
                        array = array.reshape(array.shape + (1,) * (padded.ndim - array.ndim))
                        padded[tuple(map(slice, array.shape))] = array
                        row_shapes[rows] = array.shape[1:]
                        is_finite[rows] &= np.isfinite(array).reshape(count, -1).all(axis=1)
                        sizes[rows] += array[0].size
                    file.write(padded.ravel().data)
            if (row_shapes != shape).any():
                columns[f"shape/{name}"] = row_shapes
        blocks = [block for each in rounds for block in each.metadata.blocks]
        failures = np.repeat([b.layout.failure for b in blocks], [b.row_count for b in blocks])
        conditions = [failures != "", sizes == 0, ~is_finite]
        columns["status"] = np.select(conditions, [failures, "empty", "non_finite"], "ok")
        for name, column in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, column, allow_pickle=False)


def _build_draw_columns(
    rounds: Sequence[StoredRound], reused_count: int
) -> dict[str, NDArray[Any]]:
    names = list(dict.fromkeys(name for each in rounds for name in each.metadata.names))
    indices = np.repeat(np.arange(len(rounds)), [each.metadata.row_count for each in rounds])
    parameters = np.full((len(indices), len(names)), np.nan)
    log_densities, start = [], 0
    for each in rounds:
        draws, stop = each.read_draws(), start + each.metadata.row_count
        parameters[start:stop, [names.index(name) for name in each.metadata.names]] = draws.values
        log_densities.append(_compute_log_proposal(draws, each.metadata.priors))
        start = stop
    return {
        "parameter_names": np.array(names, str),
        "parameters": parameters,
        "log_proposal_density": np.concatenate(log_densities),
        "round": indices,
        "generation": np.array([each.metadata.t for each in rounds])[indices],
        "model": np.array([each.metadata.model for each in rounds])[indices],
        "reused": indices < reused_count,
    }


def _compute_log_proposal(draws: RoundDraws, priors: dict[str, Prior]) -> Floats:
    return draws.log_ratios + compute_log_prior(priors, draws.values)


def _find_largest_shapes(rounds: Sequence[StoredRound]) -> dict[str, tuple[int, ...]]:
    """Return, for each array of the outputs, the smallest shape that holds all of its shapes."""
    layouts: dict[OutputLayout, None] = dict.fromkeys(
        block.layout for each in rounds for block in each.metadata.blocks
    )
    shapes: dict[str, tuple[int, ...]] = {}
    for layout in layouts:
        for name, shape in zip(layout.names, layout.shapes, strict=True):
            shapes[name] = tuple(map(max, zip_longest(shapes.get(name, shape), shape, fillvalue=1)))
    return shapes


def _iterate_outputs(rounds: Sequence[StoredRound], row_size: int) -> Iterator[tuple[int, Arrays]]:
    for each in rounds:
        blocks, count = each.metadata.blocks, each.metadata.row_count
        largest_size = max(row_size, 1, *(block.layout.size for block in blocks))
        step = max(_CHUNK_ELEMENTS // largest_size, 1)
        for start in range(0, count, step):
            selection = list(select_blocks(blocks, np.arange(start, min(start + step, count))))
            for layout, rows in read_rows(each.path.parent, selection):
                yield len(rows), layout.split_rows(rows)


def _write_header(file: IO[bytes], shape: tuple[int, ...]) -> None:
    fields = {"descr": DTYPE.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)
