"""Opens and validates an uploaded history, which may be corrupt or malicious."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from abcboard_core.errors import InputError
from abcboard_core.history import Particles, read_particles
from abcboard_core.history_schema import TABLES
from abcboard_core.limits import MAX_UPLOAD_BYTES
from abcboard_core.spec.joint_priors import MAX_PARAMETERS
from abcboard_core.spec.run import MAX_POPULATION

SQLITE_MAGIC = b"SQLite format 3\0"


@contextmanager
def connect_with_limits(uri: str, upload_path: Path) -> Iterator[sqlite3.Connection]:
    """Connect to `uri` with a CPU time limit that is proportional to the size of `upload_path`."""
    deadline = time.thread_time() + 3 + upload_path.stat().st_size / 2e6
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2 * MAX_UPLOAD_BYTES)
        connection.set_progress_handler(lambda: time.thread_time() > deadline, 100_000)
        connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
        try:
            yield connection
        except sqlite3.OperationalError as error:
            if time.thread_time() <= deadline:
                raise
            raise InputError("The history takes too long to read for its size.") from error


def make_read_only_uri(path: Path) -> str:
    """Build a URI with which SQLite neither writes to `path` nor reads its journal."""
    return f"{path.resolve().as_uri()}?mode=ro&immutable=1"


@contextmanager
def open_validated_history(path: Path) -> Iterator[sqlite3.Connection]:
    """Open `path` after checking its integrity, and that it has only pyABC's plain tables."""
    with connect_with_limits(make_read_only_uri(path), path) as connection:
        schema_objects = connection.execute(
            "SELECT type, name, rootpage FROM sqlite_master"
        ).fetchall()
        for kind, name, page in schema_objects:
            if kind not in ("table", "index") or not page:
                raise InputError(f"The file holds {name!r}, a {kind} that no pyABC history has.")
        tables = {name for kind, name, _ in schema_objects if kind == "table"}
        if missing := [table for table in TABLES if table not in tables]:
            raise InputError(f"The file is not a pyABC history: it has no table {missing[0]!r}.")
        for table in tables:
            columns = connection.execute(
                "SELECT name, upper(type), pk, hidden FROM pragma_table_xinfo(?)", (table,)
            ).fetchall()
            key = [column[:2] for column in columns if column[2]]
            has_generated_column = any(column[3] for column in columns)
            if has_generated_column or (table in TABLES and key != [("id", "INTEGER")]):
                raise InputError(f"The file is not a pyABC history: its table {table!r} differs.")
        connection.execute("PRAGMA ignore_check_constraints = ON")
        (check_result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if check_result != "ok":
            raise InputError(f"The history is corrupt: {check_result.splitlines()[-1]}")
        yield connection


def read_validated_particles(connection: sqlite3.Connection, t: int, model: int) -> Particles:
    """Read the particles of `model` in generation `t`. Raise InputError if they are invalid."""
    location = f"Generation {t} of the history"
    particle_count, value_count, max_name_length = connection.execute(
        "SELECT count(DISTINCT particles.id), count(parameters.id), max(length(parameters.name)) "
        "FROM populations JOIN models ON models.population_id = populations.id "
        "JOIN particles ON particles.model_id = models.id "
        "LEFT JOIN parameters ON parameters.particle_id = particles.id WHERE t = ? AND m = ?",
        (t, model),
    ).fetchone()
    if particle_count > MAX_POPULATION or value_count > particle_count * MAX_PARAMETERS:
        raise InputError(
            f"{location} is over the limits of {MAX_POPULATION:,} particles and "
            f"{MAX_PARAMETERS} parameters."
        )
    if (max_name_length or 0) > 200:
        raise InputError(f"{location} has a parameter name of over 200 characters.")
    try:
        particles = read_particles(connection, t, model)
    except ValueError:
        raise InputError(f"{location} has particles that lack a parameter or a distance.") from None
    if len(particles.weights) != particle_count or not all(
        isinstance(n, str) for n in particles.names
    ):
        raise InputError(f"{location} has particles that lack a parameter or a distance.")
    if not (np.abs(particles.values) < 1e300).all():
        raise InputError(f"{location} has a parameter value that is not finite.")
    if particle_count and not (
        (particles.weights >= 0).all() and np.isclose(particles.weights.sum(), 1)
    ):
        raise InputError(f"{location} has weights that are negative, all zero or not finite.")
    return particles
