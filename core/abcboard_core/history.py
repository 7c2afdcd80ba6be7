"""Reads a run's pyABC history with sqlite3 alone."""

import io
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.blobs import decode_numeric_blob

OBSERVED_GENERATION = -1
"""The generation under which pyABC keeps the observed data."""

SHARED_OUTPUTS_TABLE = "abcboard_shared_outputs"
"""For a particle that carries over from an earlier generation, the sample that has its output."""

_FROM_PARTICLES = """
    FROM populations
    JOIN models ON models.population_id = populations.id
    JOIN particles ON particles.model_id = models.id
"""


@dataclass(frozen=True)
class Particles:
    """One model's particles in one generation."""

    names: list[str]
    values: Floats
    """(particles, parameters)"""
    weights: Floats
    """(particles,), summing to 1"""
    distances: Floats


@contextmanager
def open_history(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a read transaction on a trusted history. It blocks the writer until it is closed."""
    # Read-only mode could not roll back the journal that a killed writer left.
    uri = f"{path.absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, timeout=60, isolation_level=None)) as connection:
        connection.execute("PRAGMA query_only = ON")
        connection.execute("BEGIN")
        yield connection


def _has_table(connection: sqlite3.Connection, table: str) -> bool:
    return bool(connection.execute(f"PRAGMA table_info({table})").fetchall())


def write_packed_particles(
    connection: sqlite3.Connection, model_id: int, particles: Particles
) -> None:
    """Store a packed copy of `particles` under `model_id`, which is 100 times faster to read.

    pyABC's schema has a row for each value. Call this in the transaction that writes those rows.
    """
    connection.execute(
        "CREATE TABLE IF NOT EXISTS abcboard_packed "
        "(model_id INTEGER PRIMARY KEY, names TEXT, numbers BLOB)"
    )
    matrix = np.column_stack([particles.weights, particles.distances, particles.values])
    connection.execute(
        "INSERT OR REPLACE INTO abcboard_packed VALUES (?, ?, ?)",
        (model_id, json.dumps(particles.names), matrix.astype("<f8").tobytes()),
    )


def _read_packed_particles(connection: sqlite3.Connection, t: int, model: int) -> Particles | None:
    if not _has_table(connection, "abcboard_packed"):
        return None
    rows = connection.execute(
        "SELECT names, numbers FROM populations "
        "JOIN models ON models.population_id = populations.id "
        "JOIN abcboard_packed ON model_id = models.id WHERE t = ? AND m = ?",
        (t, model),
    ).fetchall()
    if not rows:
        return None
    names = json.loads(rows[0][0])
    matrix = np.frombuffer(rows[0][1], "<f8").reshape(-1, len(names) + 2)
    weights, distances = matrix[:, 0].copy(), matrix[:, 1].copy()
    return Particles(names, matrix[:, 2:].copy(), weights / (weights.sum() or 1), distances)


def read_particles(connection: sqlite3.Connection, t: int, model: int = 0) -> Particles:
    """Read the particles of `model` in generation `t`. They are empty at model probability 0."""
    if (packed := _read_packed_particles(connection, t, model)) is not None:
        return packed
    where = "WHERE t = ? AND m = ?"
    particles = connection.execute(
        f"SELECT w, distance {_FROM_PARTICLES} JOIN samples ON samples.particle_id = particles.id "
        f"{where} ORDER BY particles.id",
        (t, model),
    ).fetchall()
    columns: dict[str, list[float]] = {}
    for name, value in connection.execute(
        f"SELECT parameters.name, value {_FROM_PARTICLES} "
        f"JOIN parameters ON parameters.particle_id = particles.id {where} ORDER BY particles.id",
        (t, model),
    ):
        columns.setdefault(name, []).append(value)
    weights, distances = np.array(particles, dtype=float).reshape(-1, 2).T
    values = np.array(list(columns.values()), dtype=float).reshape(len(columns), len(weights)).T
    return Particles(list(columns), values, weights / (weights.sum() or 1), distances)


def list_output_ids(connection: sqlite3.Connection, t: int, model: int | None = None) -> list[int]:
    """List the sample that holds each particle's output, in the order of `read_particles`."""
    output_id, join = "samples.id", ""
    if _has_table(connection, SHARED_OUTPUTS_TABLE):
        output_id = "coalesce(output_id, samples.id)"
        join = f"LEFT JOIN {SHARED_OUTPUTS_TABLE} ON sample_id = samples.id"
    rows = connection.execute(
        f"SELECT {output_id} {_FROM_PARTICLES} JOIN samples ON samples.particle_id = particles.id "
        f"{join} WHERE t = :t AND (:m IS NULL OR m = :m) ORDER BY particles.id",
        {"t": t, "m": model},
    )
    return [sample_id for (sample_id,) in rows]


def _iterate_blobs(connection: sqlite3.Connection, sample_ids: list[int]) -> sqlite3.Cursor:
    return connection.execute(
        "SELECT sample_id, name, value FROM summary_statistics "
        "WHERE sample_id IN (SELECT value FROM json_each(?)) ORDER BY sample_id, id",
        (json.dumps(sample_ids),),
    )


def read_blobs(connection: sqlite3.Connection, t: int) -> list[dict[str, bytes]]:
    """Read each particle's undecoded simulation, which is empty if it has none."""
    sample_ids = list_output_ids(connection, t)
    blobs: dict[int, dict[str, bytes]] = {sample_id: {} for sample_id in sample_ids}
    for sample_id, name, blob in _iterate_blobs(connection, sample_ids):
        blobs[sample_id][name] = blob
    return [blobs[sample_id] for sample_id in sample_ids]


def decode_arrays(blobs: dict[str, bytes]) -> Arrays:
    """Decode the .npy blobs of one stored simulation."""
    return {name: np.load(io.BytesIO(blob), allow_pickle=False) for name, blob in blobs.items()}


def read_outputs(
    connection: sqlite3.Connection,
    t: int,
    model: int | None = None,
    indices: Sequence[int] | None = None,
) -> list[Arrays]:
    """Read the simulations of all particles, or of those at `indices` in `read_particles`.

    Generation `OBSERVED_GENERATION` has one output, the observed data. Non-numeric outputs are
    omitted, so the result may be empty for an imported history.
    """
    sample_ids = list_output_ids(connection, t, model)
    if indices is not None:
        sample_ids = [sample_ids[index] for index in indices]
    outputs: dict[int, Arrays] = {}
    for sample, name, blob in _iterate_blobs(connection, sample_ids):
        outputs.setdefault(sample, {}).update(decode_numeric_blob(str(name), blob))
    return [outputs[sample] for sample in sample_ids if outputs.get(sample)]


def read_true_values(connection: sqlite3.Connection) -> dict[str, float]:
    """Read the true parameter values, which pyABC stores with the observed data."""
    rows = connection.execute(
        f"SELECT parameters.name, value {_FROM_PARTICLES} "
        "JOIN parameters ON parameters.particle_id = particles.id "
        "WHERE t = ? AND typeof(value) = 'real' AND abs(value) < 1e300",
        (OBSERVED_GENERATION,),
    )
    return dict(rows.fetchall())


def copy_history(path: Path, output_path: Path, *, checkpoint: bool) -> None:
    """Copy a snapshot of the history, with abcboard's own tables only if `checkpoint` is set.

    Without them, every particle gets a copy of its output, as stock pyABC requires.
    """
    with closing(sqlite3.connect(output_path, isolation_level=None)) as copy:
        copy.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF"
        )
        with open_history(path) as connection:
            connection.backup(copy)
        if not checkpoint and _has_table(copy, SHARED_OUTPUTS_TABLE):
            copy.execute(
                "INSERT INTO summary_statistics (sample_id, name, value) "
                f"SELECT shared.sample_id, name, value FROM {SHARED_OUTPUTS_TABLE} AS shared "
                "JOIN summary_statistics AS outputs ON outputs.sample_id = output_id "
                "ORDER BY shared.sample_id, outputs.id"
            )
        tables_query = (
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'abcboard_*'"
        )
        for (table,) in [] if checkpoint else copy.execute(tables_query).fetchall():
            quoted = table.replace('"', '""')
            copy.execute(f'DROP TABLE "{quoted}"')
