"""Writes pyABC's history over one connection, with bulk inserts."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from time import perf_counter

import numpy as np
import pyabc

from abcboard_core.blobs import encode_arrays
from abcboard_core.dataset import UNNAMED, Dataset
from abcboard_core.history import (
    OBSERVED_GENERATION,
    SHARED_OUTPUTS_TABLE,
    Particles,
    decode_arrays,
    list_output_ids,
    read_blobs,
    write_packed_particles,
)
from abcboard_core.history_schema import create_tables, list_columns
from abcboard_core.problem import Problem
from abcboard_core.run_statistics import Generation, RunStatistics
from abcboard_core.transfer.history_download import format_epsilon_function
from abcboard_worker.engine.messages import EncodedOutput
from abcboard_worker.models.outputs import reshape_observed

_COMMIT_INTERVAL_S = 0.08  # a commit waits for the disk, so faster generations share one
_ROWS_PER_STATEMENT = 50  # a third faster than one row per statement
_LOCK_TIMEOUT_S = 120
_CHECKPOINT_TABLES = (
    "abcboard_state (name TEXT PRIMARY KEY, value BLOB)",
    "abcboard_journal (start INTEGER PRIMARY KEY, outcome BLOB)",
)


@dataclass(frozen=True)
class ModelPopulation:
    """One model's part of a generation."""

    model: int
    probability: float
    particles: Particles
    outputs: list[EncodedOutput]


def _format_current_time() -> str:
    return datetime.now().isoformat(" ", "microseconds")


class HistoryWriter:
    """The only writer of a history file, which holds one run."""

    def __init__(self, path: Path, problem: Problem) -> None:
        self._problem = problem
        self.connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_S, isolation_level=None)
        self.connection.execute("PRAGMA page_size = 16384")
        self.is_new = not self.connection.execute("PRAGMA table_info(abc_smc)").fetchall()
        self.pending_writes: dict[str, Callable[[], object]] = {}
        """The writes that the next transaction begins with, by what they write."""
        self._committed_at = perf_counter()
        self._last_outputs: list[EncodedOutput] = []
        """Those of the last population. The next one refers to any of these same objects."""

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            for write in self.pending_writes.values():
                write()
            yield self.connection
        self.pending_writes, self._committed_at = {}, perf_counter()

    def defer_write(self, key: str, write: Callable[[], object]) -> None:
        """Queue `write` for the next transaction. It replaces an earlier one with the same key."""
        self.pending_writes[key] = write

    def flush(self) -> None:
        if self.pending_writes:
            with self.transaction():
                pass

    def flush_if_due(self) -> None:
        if perf_counter() - self._committed_at >= _COMMIT_INTERVAL_S:
            self.flush()

    def initialize_schema(self, dataset: Dataset) -> None:
        """Create the tables, the run and its generation -1. Call it within a transaction."""
        spec = self._problem.spec
        create_tables(self.connection)
        for definition in _CHECKPOINT_TABLES:
            self.connection.execute(f"CREATE TABLE {definition}")
        self._insert_row(
            "abc_smc",
            start_time=_format_current_time(),
            json_parameters=spec.model_dump_json(),
            distance_function=json.dumps({"name": spec.distance.kind} | spec.distance.model_dump()),
            epsilon_function=format_epsilon_function(spec),
            population_strategy=pyabc.ConstantPopulationSize(spec.population_size).to_json(),
        )
        population_id = self._insert_row(
            "populations",
            abc_smc_id=1,
            t=OBSERVED_GENERATION,
            nr_samples=0,
            epsilon=np.inf,
            population_end_time=_format_current_time(),
            wall_time=0,
        )
        # pyABC stores the data and the true values as one particle of a model with no index.
        true_values = spec.true_values or {}
        values = np.array([list(true_values.values())])
        particle = Particles(list(true_values), values, np.ones(1), np.zeros(1))
        observed = dataset.fitted if dataset.table is None else {UNNAMED: dataset.table}
        model_id = self._insert_row("models", population_id=population_id, p_model=1)
        self._insert_particles(model_id, 1, particle, [encode_arrays(observed)], {})
        for m, name in enumerate(self._list_model_names()):
            self._insert_row("models", population_id=population_id, m=m, name=name, p_model=0)

    def store_observed(self, dataset: Dataset, output: EncodedOutput) -> None:
        """Queue the data in the form of a simulation's `output`, which stock pyABC requires."""

        def write() -> None:
            self.connection.execute("DELETE FROM summary_statistics WHERE sample_id = 1")
            for name, blob in encode_arrays(
                reshape_observed(dataset, decode_arrays(output))
            ).items():
                self._insert_row("summary_statistics", sample_id=1, name=name, value=blob)

        self.defer_write("observed", write)

    def store_calibration(self, totals: RunStatistics) -> None:
        statement = (
            "UPDATE populations SET nr_samples = ?, wall_time = ?, population_end_time = ? "
            "WHERE t = ?"
        )
        row = (
            totals.calibration_simulations,
            totals.calibration_s,
            _format_current_time(),
            OBSERVED_GENERATION,
        )
        self.defer_write("calibration", partial(self.connection.execute, statement, row))

    def store_generation(self, generation: Generation, models: list[ModelPopulation]) -> None:
        """Queue a generation, which replaces a provisional one with the same `t`."""
        previous_outputs = self._last_outputs
        self._last_outputs = [output for each in models for output in each.outputs]
        write = partial(
            self._write_generation, generation, models, previous_outputs, _format_current_time()
        )
        self.defer_write(f"generation {generation.t}", write)

    def restore_outputs(self, t: int) -> list[EncodedOutput]:
        """Read the outputs of generation `t`, from which the run continues."""
        self._last_outputs = read_blobs(self.connection, t)
        return list(self._last_outputs)

    def write_end_time(self) -> None:
        with self.transaction() as connection:
            connection.execute("UPDATE abc_smc SET end_time = ?", (_format_current_time(),))

    def _list_model_names(self) -> list[str]:
        return [
            source.analysis.model_names[source.model_index] if source.analysis else source.name
            for source in self._problem.models
        ]

    def _write_generation(
        self,
        generation: Generation,
        models: list[ModelPopulation],
        previous_outputs: list[EncodedOutput],
        end_time: str,
    ) -> None:
        self.connection.execute(
            f"CREATE TABLE IF NOT EXISTS {SHARED_OUTPUTS_TABLE} "
            "(sample_id INTEGER PRIMARY KEY, output_id INTEGER)"
        )
        self._delete_generations_from(generation.t)
        previous_ids = (
            list_output_ids(self.connection, generation.t - 1) if previous_outputs else []
        )
        output_ids = dict(zip(map(id, previous_outputs), previous_ids, strict=True))
        population_id = self._insert_row(
            "populations",
            abc_smc_id=1,
            t=generation.t,
            population_end_time=end_time,
            wall_time=generation.walltime_s,
            nr_samples=generation.simulations,
            epsilon=generation.epsilon,
        )
        for each in models:
            model_id = self._insert_row(
                "models",
                population_id=population_id,
                m=each.model,
                name=self._list_model_names()[each.model],
                p_model=each.probability,
            )
            self._insert_particles(
                model_id, each.probability, each.particles, each.outputs, output_ids
            )
            write_packed_particles(self.connection, model_id, each.particles)

    def _delete_generations_from(self, t: int) -> None:
        execute = self.connection.execute
        (model_id,) = execute(
            "SELECT min(models.id) FROM models JOIN populations ON population_id = populations.id "
            "WHERE t >= ?",
            (t,),
        ).fetchone()
        if model_id is None:
            return
        query = "SELECT min(id) FROM particles WHERE model_id = ?"
        (particle_id,) = execute(query, (model_id,)).fetchone()
        for table in ("summary_statistics", "samples", "parameters"):
            execute(f"DELETE FROM {table} WHERE {list_columns(table)[0]} >= ?", (particle_id,))
        execute(f"DELETE FROM {SHARED_OUTPUTS_TABLE} WHERE sample_id >= ?", (particle_id,))
        for table in ("particles", "abcboard_packed"):
            execute(f"DELETE FROM {table} WHERE model_id >= ?", (model_id,))
        execute("DELETE FROM models WHERE id >= ?", (model_id,))
        execute("DELETE FROM populations WHERE t >= ?", (t,))

    def _insert_particles(
        self,
        model_id: int,
        probability: float,
        particles: Particles,
        outputs: list[EncodedOutput],
        output_ids: dict[int, int],
    ) -> None:
        """A particle and its one sample have the same id. Weights sum to 1 over all models.

        `output_ids` maps the id() of each output that is already stored to its sample.
        """
        (last_id,) = self.connection.execute(
            "SELECT coalesce(max(id), 0) FROM particles"
        ).fetchone()
        count = len(outputs)
        ids = range(last_id + 1, last_id + 1 + count)
        weights = (probability * particles.weights).tolist()
        self._insert_columns(
            "particles", id=ids, model_id=[model_id] * count, w=weights, proposal_id=[0] * count
        )
        self._insert_columns(
            "parameters",
            particle_id=np.repeat(ids, len(particles.names)).tolist(),
            name=particles.names * count,
            value=particles.values.ravel().tolist(),
        )
        distances = particles.distances.tolist()
        self._insert_columns("samples", id=ids, particle_id=ids, distance=distances)
        shared = {
            sample_id: output_ids[id(output)]
            for sample_id, output in zip(ids, outputs, strict=True)
            if output and id(output) in output_ids
        }
        if shared:
            self._insert_columns(
                SHARED_OUTPUTS_TABLE, sample_id=list(shared), output_id=list(shared.values())
            )
            outputs = [{} if id(output) in output_ids else output for output in outputs]
        self._insert_columns(
            "summary_statistics",
            sample_id=np.repeat(ids, [len(output) for output in outputs]).tolist(),
            name=[name for output in outputs for name in output],
            value=[blob for output in outputs for blob in output.values()],
        )

    def _insert_columns(self, table: str, **columns: Sequence[object]) -> int:
        """Insert parallel columns, and return the last row's id."""
        cursor, width = self.connection.cursor(), len(columns)
        prefix, row = f"INSERT INTO {table} ({', '.join(columns)})", f"({', '.join('?' * width)})"
        values = list(chain.from_iterable(zip(*columns.values(), strict=True)))
        for start in range(0, len(values), _ROWS_PER_STATEMENT * width):
            chunk = values[start : start + _ROWS_PER_STATEMENT * width]
            cursor.execute(f"{prefix} VALUES {', '.join([row] * (len(chunk) // width))}", chunk)
        return cursor.lastrowid or 0

    def _insert_row(self, table: str, **row: object) -> int:
        return self._insert_columns(table, **{name: [value] for name, value in row.items()})
