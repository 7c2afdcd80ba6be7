"""The process that owns a run: it calls the engine and writes the run's state."""

import json
import os
import platform
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

from abcboard_core.resolve import resolve_run
from abcboard_core.run import RunState
from abcboard_core.run_statistics import RunStatistics
from abcboard_core.spec.distances import SummaryDistance
from abcboard_core.spec.run import RunSpec, StopRules
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.files import write_text_atomically
from abcboard_core.store.run_directory import RunDirectory
from abcboard_worker.engine.execution.factory import create_executor
from abcboard_worker.engine.execution.local import LocalExecutor
from abcboard_worker.engine.fit import fit_problem
from abcboard_worker.process_utils import SimulationError, SimulationKilledError, redirect_output
from abcboard_worker.service.ownership import (
    TaskCancelled,
    TaskLock,
    WorkerShutdown,
    acquire_task,
    format_error,
)
from abcboard_worker.service.task_context import TaskContext

_PROGRESS_WRITE_INTERVAL_S = 0.1
_GENERATION_WRITE_INTERVAL_S = 0.025  # faster generations are coalesced into one write
_ERROR_RESERVE_BYTES = 16 * 1024  # for an error message, in addition to the state's current size
_WARMUP_SPEC = RunSpec(
    model="bivariate_normal",
    distance=SummaryDistance(),
    scheme="classic",
    population_size=200,
    stop=StopRules(max_generations=2),
    seed=0,
)
_LIBRARIES = ("abcboard", "pyabc", "numpy", "scipy", "pot", "numba")
_VERSIONS_JSON = json.dumps(
    {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
)


def main(task: TaskContext, executor: LocalExecutor | None = None) -> None:
    run_directory = RunDirectory(DataDirectory(task.data_directory).runs / task.id)
    with acquire_task(run_directory) as lock:
        if lock:
            RunController(run_directory, lock, task).execute_run(executor)


def prewarm(cores: int) -> Callable[[TaskContext], None]:
    """Fork `cores` simulation processes and fit a small run, to take page faults in advance.

    Return `main`, bound to the warm executor.
    """
    executor = LocalExecutor(cores)
    executor.keeps_idle_processes = True
    with create_warmup_run() as run_directory:
        fit_problem(
            run_directory.load_problem(), run_directory.history, cores, lambda _: None, executor
        )
    executor.keeps_idle_processes = False
    return partial(main, executor=executor)


@contextmanager
def create_warmup_run() -> Iterator[RunDirectory]:
    """Yield a locked temporary run directory with _WARMUP_SPEC."""
    with tempfile.TemporaryDirectory() as path:
        run_directory = RunDirectory(Path(path))
        run = resolve_run(_WARMUP_SPEC, run_directory.path)
        run_directory.write_record(run.build_record())
        run.copy_inputs(run_directory)
        with run_directory.acquire_lock():
            run_directory.write_state(RunState())
            run_directory.reconcile_status()
            yield run_directory


class RunController:
    """Executes one run, and persists its progress and final status."""

    def __init__(self, run_directory: RunDirectory, lock: TaskLock, task: TaskContext) -> None:
        self._run_directory = run_directory
        self._lock = lock
        self._task = task
        self._state = run_directory.read_state()
        self._initial_simulation_count = self._state.simulations
        self._written_state: RunState | None = None
        self._last_write_time = 0.0
        self._is_stopping = False
        self._reserve_path = run_directory.path / ".reserve"
        self._reserved_bytes = 0

    def execute_run(self, executor: LocalExecutor | None) -> None:
        self._update_state(
            status="running",
            is_simulation_error=False,
            worker=self._task.worker_id,
            starts=self._state.starts + 1,
        )
        kill_message = None
        try:
            self._run_fit(executor)
        except TaskCancelled:
            self._update_state(status="cancelled")
        except WorkerShutdown:
            self._update_state(status="interrupted")
        except SimulationKilledError as error:
            if self._lock.stop_requested:  # a cluster scheduler signals all processes at once
                self._update_state(status="interrupted")
            else:
                kill_message = str(error)
        except Exception as error:
            is_simulation_error = isinstance(error, SimulationError)
            self._update_state(
                status="failed", error=format_error(error), is_simulation_error=is_simulation_error
            )
        self._update_state(progress=None)
        details = self._state.stop_reason or self._state.error
        self._lock.log_message(
            kill_message or self._state.status.capitalize() + (f": {details}" if details else ".")
        )
        self._write_final_state()
        if kill_message:
            self._run_directory.reconcile_status(kill_message)

    def _run_fit(self, warm_executor: LocalExecutor | None) -> None:
        self._write_state()
        task, cores = self._task, self._task.slot_table.cores
        problem = self._run_directory.load_problem()
        cluster = None if problem.spec.scheme == "pyabc" else task.cluster
        resources = f"the cluster at {cluster.address}" if cluster else f"{cores} core(s)"
        self._lock.log_message(f"Started on {socket.gethostname()}, with {resources}.")
        write_text_atomically(self._run_directory.versions, _VERSIONS_JSON)
        if warm_executor:
            warm_executor.prepare_process = partial(redirect_output, self._run_directory.log)
        executor = create_executor(task.slot_table, cluster, warm_executor)
        try:
            stop_reason = fit_problem(
                problem,
                self._run_directory.history,
                cores,
                self._handle_progress,
                executor,
                task.slot_table,
            )
        finally:
            if cluster:  # local processes end with the session, after the status is written
                executor.close()
        self._update_state(status="finished", stop_reason=stop_reason)

    def _handle_progress(self, statistics: RunStatistics) -> None:
        if statistics.simulations > self._initial_simulation_count:
            self._update_state(deaths=0)
        if statistics.total_simulations:  # 0 if the engine could not open the history
            self._update_state(**dict(statistics) | {"generations": list(statistics.generations)})
        else:
            self._update_state(progress=statistics.progress)
        if self._is_stopping:  # the engine's final report, while an exception propagates
            return
        self._is_stopping = True
        self._lock.raise_if_stopped()
        written_state = self._written_state or RunState()
        has_new_generation = len(self._state.generations) != len(written_state.generations)
        interval_s = (
            _GENERATION_WRITE_INTERVAL_S if has_new_generation else _PROGRESS_WRITE_INTERVAL_S
        )
        # The state size is linear in the generation count, so the interval grows with it.
        if time.monotonic() - self._last_write_time > max(
            interval_s, len(written_state.generations) / 5000
        ):
            self._write_state()
        self._is_stopping = False

    def _update_state(self, **fields: object) -> None:
        self._state = self._state.model_copy(update=fields)

    def _write_state(self) -> None:
        state_json = self._state.model_dump_json()
        if self._reserved_bytes < len(state_json) + _ERROR_RESERVE_BYTES:
            self._reserved_bytes = 2 * len(state_json) + _ERROR_RESERVE_BYTES
            with self._reserve_path.open("ab") as reserve_file:
                reserve_file.write(b" " * (self._reserved_bytes - reserve_file.tell()))
        write_text_atomically(self._run_directory.state_file, state_json)
        self._written_state, self._last_write_time = self._state, time.monotonic()

    def _write_final_state(self) -> None:
        """Write the state into the preallocated reserve file, which works on a full disk."""
        with os.fdopen(
            os.open(self._reserve_path, os.O_RDWR | os.O_CREAT, 0o666), "r+b"
        ) as reserve_file:
            reserve_file.write(self._state.model_dump_json().encode())
            reserve_file.truncate()
        self._reserve_path.replace(self._run_directory.state_file)
