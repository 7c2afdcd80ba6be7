"""Starts a process for each run or job, from a fork server that has the engine loaded."""

import importlib
import multiprocessing
import multiprocessing.forkserver
import multiprocessing.util
import os
import secrets
import shutil
import tempfile
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NoReturn

import psutil

from abcboard_core.cluster import ClusterConnection
from abcboard_worker.process_utils import kill_session
from abcboard_worker.service.task_context import TaskContext
from abcboard_worker.slots import SlotTable

RUN_PROCESS = "run_process"

_REQUEUE_TIMEOUT_S = 8  # below Docker's default stop timeout of 10 s
_PREWARM_INTERVAL_S = 0.1  # staggers prewarming, so that it barely delays an incoming run
_TEARDOWN_DELAY_S = 0.05
_DONE_MESSAGE = "done"


@dataclass(frozen=True)
class _ChildProcess:
    """The process of a run or job. A prewarmed one has not yet received its TaskContext."""

    process: BaseProcess
    connection: Connection
    temporary_directory: Path

    def close(self) -> None:
        self.connection.close()  # a child that is blocked in recv() exits on EOF
        shutil.rmtree(self.temporary_directory, ignore_errors=True)


class Supervisor:
    """Forks and monitors task processes, so that Celery's never imports the engine or a model."""

    def __init__(self, data_directory: Path, cores: int) -> None:
        self.id = secrets.token_hex(4)
        self.data_directory = data_directory
        self.cores = cores
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["abcboard_worker.service.fork_server"])
        self._temporary_directory = Path(tempfile.mkdtemp(prefix="abcboard-"))
        # The fork server's Unix socket is created here, and its path length is limited.
        tempfile.tempdir = (
            str(self._temporary_directory) if len(bytes(self._temporary_directory)) < 70 else "/tmp"
        )
        multiprocessing.forkserver.ensure_running()
        self.slot_table = SlotTable(self._temporary_directory / "slots", cores)
        self.get_cluster: Callable[[], ClusterConnection | None] = lambda: None
        self.active_tasks: dict[object, tuple[str, str]] = {}
        """The module and the id of each task in progress."""
        self._running: set[_ChildProcess] = set()
        self._prewarmed: deque[_ChildProcess] = deque()
        self._condition = threading.Condition()
        self.is_shutting_down = False

    def warm_up(self) -> bool:
        """Wait for the fork server, and return whether it imported the engine."""
        return self.supervise_task("fork_server", "")

    def maintain_prewarmed_processes(self) -> None:
        """Fork run processes in advance while the worker is idle, to reduce start latency."""
        target_count = 2 if self.cores <= 2 else 1  # each of their processes takes about 12 MB
        process_count = 1 if self.get_cluster() else self.cores

        def should_prewarm() -> bool:
            return (
                not (self._running or self.is_shutting_down) and len(self._prewarmed) < target_count
            )

        while True:
            with self._condition:
                self._condition.wait_for(should_prewarm)
                with suppress(OSError, EOFError):  # such as a full disk or a dying fork server
                    self._prewarmed.append(self._fork_child(RUN_PROCESS, process_count))
            time.sleep(_PREWARM_INTERVAL_S)

    def supervise_task(self, module_name: str, task_id: str) -> bool:
        """Call `main` of `module_name` in a new session, and return whether it completed."""
        with self._condition:
            if self.is_shutting_down:
                return False
            self._running.add(child := self._acquire_child(module_name))
        is_done = False
        self.active_tasks[child] = (module_name, task_id)
        # If the child dies, the backend republishes the task.
        with suppress(EOFError, ConnectionError):
            child.connection.send(
                TaskContext(
                    task_id,
                    self.data_directory,
                    self.id,
                    self.slot_table,
                    child.temporary_directory,
                    self.get_cluster(),
                )
            )
            if child.connection in wait([child.connection, child.process.sentinel]):
                is_done = child.connection.recv() == _DONE_MESSAGE
        del self.active_tasks[child]
        # Teardown is CPU-intensive, so delay it until the results have been served.
        threading.Timer(_TEARDOWN_DELAY_S if is_done else 0, self._terminate_child, [child]).start()
        return is_done

    def _terminate_child(self, child: _ChildProcess) -> None:
        assert child.process.pid is not None
        kill_session(child.process.pid)
        wait([child.process.sentinel])
        child.close()
        with self._condition:
            self._running.discard(child)
            self._condition.notify()

    def _acquire_child(self, module_name: str) -> _ChildProcess:
        while module_name == RUN_PROCESS and self._prewarmed:
            child = self._prewarmed.popleft()
            if child.process.is_alive() and child.temporary_directory.exists():
                return child
            child.close()
        return self._fork_child(module_name)

    def _fork_child(self, module_name: str, cores: int | None = None) -> _ChildProcess:
        temporary_directory = self._temporary_directory / secrets.token_hex(4)
        # The OS may have deleted it as a stale temporary directory.
        temporary_directory.parent.mkdir(mode=0o700, exist_ok=True)
        temporary_directory.mkdir()
        child_connection, parent_connection = self._context.Pipe()
        process = self._context.Process(
            target=_run_child, args=(module_name, child_connection, temporary_directory, cores)
        )
        with child_connection:
            process.start()
        return _ChildProcess(process, parent_connection, temporary_directory)

    def requeue_tasks(self) -> None:
        """Stop accepting tasks, and signal each running one to checkpoint and release its lock."""
        self.is_shutting_down = True  # without the lock, which is held while the fork server loads
        for child in self._running.copy():
            with suppress(ProcessLookupError, PermissionError):
                child.process.terminate()
        deadline = time.monotonic() + _REQUEUE_TIMEOUT_S
        while self._running and time.monotonic() < deadline:
            time.sleep(0.01)

    def exit_process(self, exit_code: int) -> NoReturn:
        """Kill all descendants and call os._exit, because Celery's threads block on the broker."""
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            while True:
                os.wait()
        for directory in (self._temporary_directory, multiprocessing.util.get_temp_dir()):
            shutil.rmtree(directory, ignore_errors=True)
        os._exit(exit_code)


def _run_child(
    module_name: str, connection: Connection, temporary_directory: Path, cores: int | None
) -> None:
    """Execute one task in a forked process. If `cores` is given, prewarm before receiving it."""
    os.setsid()
    try:
        tempfile.tempdir = os.environ["TMPDIR"] = str(temporary_directory)
        task_module = importlib.import_module(f"{__package__}.{module_name}")
        main = task_module.main if cores is None else task_module.prewarm(cores)
        main(connection.recv())
        connection.send(_DONE_MESSAGE)
        connection.recv()  # block until the supervisor kills the session or dies
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        kill_session(os.getpid())
