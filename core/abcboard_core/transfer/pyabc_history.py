"""Converts each run of an uploaded pyABC history to a run directory with history and state."""

import math
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from abcboard_core.analysis.predictive import read_observed_data
from abcboard_core.arrays import Floats
from abcboard_core.errors import ConflictError, InputError
from abcboard_core.history import OBSERVED_GENERATION, write_packed_particles
from abcboard_core.history_schema import TABLES, create_tables, list_columns
from abcboard_core.run import RunRecord, RunState
from abcboard_core.run_statistics import Generation, RunStatistics
from abcboard_core.store.content_digest import compute_values_digest
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.transfer.untrusted import (
    connect_with_limits,
    make_read_only_uri,
    open_validated_history,
    read_validated_particles,
)
from abcboard_core.weighted import compute_ess

MAX_RUNS = 200
MAX_MODELS = 100
MAX_GENERATIONS = 10_000

_SUPPORTED_VERSIONS = ("0", "1", "2")
_MISSING_COLUMN_DEFAULTS = {"wall_time": "NULL", "proposal_id": "0"}
_PARENT_TABLES = {
    "populations": "abc_smc",
    "models": "populations",
    "particles": "models",
    "parameters": "particles",
    "samples": "particles",
    "summary_statistics": "samples",
}


def list_history_runs(upload_path: Path) -> tuple[str, list[int]]:
    """Return the file's format version, and the ids of its runs that have a generation."""
    with open_validated_history(upload_path) as connection:
        versions = []
        if connection.execute("PRAGMA table_info(version)").fetchall():
            versions = connection.execute("SELECT version_num FROM version LIMIT 1").fetchall()
        history_ids = connection.execute(
            "SELECT id FROM abc_smc WHERE id IN (SELECT abc_smc_id FROM populations WHERE t >= 0) "
            "ORDER BY id LIMIT ?",
            (MAX_RUNS + 1,),
        ).fetchall()
    version = str(versions[0][0]) if versions else "0"
    if version not in _SUPPORTED_VERSIONS:
        raise InputError(f"The history has pyABC's format {version[:20]!r}; 2 is the newest known.")
    if not history_ids:
        raise InputError("The history holds no run with a finished generation.")
    if len(history_ids) > MAX_RUNS:
        raise InputError(f"The history is over the limit of {MAX_RUNS} runs.")
    return version, [history_id for (history_id,) in history_ids]


def convert_history_run(
    upload_path: Path, version: str, history_id: int, name: str, run_directory: RunDirectory
) -> None:
    """Fill the empty `run_directory` with run `history_id` of the upload, in format 2."""
    with connect_with_limits(run_directory.history.resolve().as_uri(), upload_path) as connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        connection.execute("ATTACH ? AS upload", (make_read_only_uri(upload_path),))
        copy_run_tables(connection, history_id)
        if version != "2":  # before format 2, the weights of each model summed to 1
            connection.execute(
                "UPDATE particles SET w = w * (SELECT p_model FROM models WHERE id = model_id)"
            )
        connection.commit()
        connection.execute("DETACH upload")
        model_names, start_time = _read_model_names(connection), _read_start_time(connection)
        run_directory.write_state(read_history_state(connection, len(model_names)))
        connection.commit()
    digest = None
    with suppress(ConflictError):
        digest = compute_values_digest(read_observed_data(run_directory).arrays)
    run_directory.write_record(
        RunRecord(
            name=name,
            created=start_time,
            spec=None,
            model_names=model_names,
            data_digest=digest,
        )
    )


def _read_start_time(connection: sqlite3.Connection) -> datetime:
    """Return when the run started, or else the present. pyABC stores local time with no zone."""
    (text,) = connection.execute("SELECT start_time FROM abc_smc").fetchone()
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        return datetime.now(UTC)


def copy_run_tables(connection: sqlite3.Connection, history_id: int) -> None:
    """Copy run `history_id` from the attached database `upload` to the main database."""
    create_tables(connection)
    for table in TABLES:
        columns = list_columns(table)
        source_columns = {
            row[1] for row in connection.execute(f"PRAGMA upload.table_info({table})")
        }
        sources = [
            c if c in source_columns else _MISSING_COLUMN_DEFAULTS.get(c, c) for c in columns
        ]
        parent = _PARENT_TABLES.get(table)
        condition = (
            f"{columns[0]} IN (SELECT id FROM main.{parent})" if parent else f"id = {history_id:d}"
        )
        if table == "samples":  # old versions could store several per particle
            condition = (
                f"id IN (SELECT min(id) FROM upload.samples WHERE {condition} GROUP BY particle_id)"
            )
        connection.execute(
            f"INSERT INTO main.{table} "
            f"SELECT id, {', '.join(sources)} FROM upload.{table} NOT INDEXED WHERE {condition}"
        )


def _read_model_names(connection: sqlite3.Connection) -> list[str]:
    names = dict(
        connection.execute(
            "SELECT m, substr(max(name), 1, 200) FROM models WHERE m IS NOT NULL "
            "GROUP BY m LIMIT ?",
            (MAX_MODELS + 1,),
        )
    )
    if not (names and all(m in range(MAX_MODELS) for m in names)):
        raise InputError(f"The history's models are not numbered from 0 to under {MAX_MODELS}.")
    return [str(names.get(m) or f"model {m}") for m in range(max(names) + 1)]


def read_history_state(
    connection: sqlite3.Connection, model_count: int, previous: RunStatistics | None = None
) -> RunState:
    """Validate and pack each generation that `previous` lacks, and return the run's statistics."""
    known_generations = previous.generations if previous else []
    rows = connection.execute(
        "SELECT t, id, epsilon, nr_samples, wall_time, "
        "  86400 * (julianday(population_end_time) - coalesce("
        "    lag(julianday(population_end_time)) OVER (ORDER BY t),"
        "    (SELECT julianday(start_time) FROM abc_smc))) "
        "FROM populations ORDER BY t LIMIT ?",
        (MAX_GENERATIONS + 2,),
    ).fetchall()
    generation_indices = [row[0] for row in rows if row[0] != OBSERVED_GENERATION]
    if generation_indices != list(range(min(len(generation_indices), MAX_GENERATIONS))):
        raise InputError(
            f"The history's generations do not count up from 0 to under {MAX_GENERATIONS:,}."
        )
    state = RunState(status="finished")
    for t, population_id, epsilon, samples, wall_time, elapsed in rows:
        simulations = int(_to_non_negative(samples))
        seconds = _to_non_negative(elapsed if wall_time is None else wall_time)
        state.simulations += simulations
        state.walltime_s += seconds
        if t == OBSERVED_GENERATION:
            state.calibration_simulations, state.calibration_s = simulations, seconds
            continue
        if t < len(known_generations):
            state.generations.append(known_generations[t])
            state.model_probabilities = known_generations[t].model_probabilities
            continue
        probabilities, weights, distances = _pack_generation(
            connection, t, population_id, model_count
        )
        if not (isinstance(epsilon, float) and math.isfinite(epsilon)):
            epsilon = distances[np.isfinite(distances)].max(initial=0)
        state.model_probabilities = probabilities if model_count > 1 else None
        state.generations.append(
            Generation(
                t=t,
                epsilon=epsilon,
                simulations=simulations,
                ess=compute_ess(weights),
                walltime_s=seconds,
                acceptance_rate=len(weights) / max(simulations, len(weights)),
                model_probabilities=state.model_probabilities,
            )
        )
    return state


def _pack_generation(
    connection: sqlite3.Connection, t: int, population_id: int, model_count: int
) -> tuple[list[float], Floats, Floats]:
    """Validate generation `t`, and store a packed copy of its particles.

    Return its model probabilities, and the weights (n,) and distances (n,) of all models.
    """
    model_rows = connection.execute(
        "SELECT id, m, p_model FROM models WHERE population_id = ? AND p_model > 0 LIMIT ?",
        (population_id, MAX_MODELS + 1),
    ).fetchall()
    probabilities = [0.0] * model_count
    weights, distances = [], []
    for model_id, m, probability in model_rows:
        if (
            m not in range(model_count)
            or probabilities[m]
            or not 0 < _to_non_negative(probability) < 1.001
        ):
            raise InputError(f"Generation {t} of the history has impossible model probabilities.")
        particles = read_validated_particles(connection, t, m)
        if len(particles.weights):
            write_packed_particles(connection, model_id, particles)
            probabilities[m] = probability
            weights.append(particles.weights * probability)
            distances.append(particles.distances)
    if sum(probabilities) < 0.5:
        raise InputError(f"Generation {t} of the history has no particles.")
    return probabilities, np.concatenate(weights), np.concatenate(distances)


def _to_non_negative(value: object) -> float:
    """Convert a count or duration to float. Return 0 if it is missing or out of range."""
    return float(value) if isinstance(value, int | float) and 0 < value < 1e15 else 0
