"""One forked process that runs tasks, and that can be watched, paused and killed from outside."""

import mmap
import multiprocessing
import os
import pickle
import shutil
import signal
import struct
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from abcboard_core.problem import Problem
from abcboard_worker.engine.execution.base import ActiveCall
from abcboard_worker.engine.execution.context import WorkerContext
from abcboard_worker.engine.execution.tasks import Task, run_task
from abcboard_worker.process_utils import EXTERNAL_SIGNALS, set_parent_death_signal
from abcboard_worker.threads import set_thread_count

_ACTIVITY_FORMAT = struct.Struct("@qqq?d")


class _Activity(NamedTuple):
    """What the process writes to shared memory, where it survives a crash."""

    start: int
    stop: int
    call_count: int
    """The model calls since the process loaded its problem."""
    is_model_call: bool
    began_at: float
    """It is last, so it is 0 while the rest is being written."""


class ProcessSetup(NamedTuple):
    problem: Problem
    prepare_process: Callable[[], None] | None


class SimulationProcess:
    """It leads a process group, which also holds the programs that its model starts."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _ACTIVITY_FORMAT.size)
        self._directory = Path(tempfile.mkdtemp())
        context = multiprocessing.get_context("fork")
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_serve_tasks, args=(child_connection, self._memory, self._directory)
        )
        with child_connection:
            self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid
        with suppress(OSError):  # the child does the same; either may be first
            os.setpgid(self.pid, self.pid)
        self.problem_id: int | None = None
        self.task: Task | None = None
        self.changed_at = time.monotonic()
        """When it last began or completed a task."""
        self.paused_at: float | None = None
        self._pauses = (0.0, 0.0)  # the start of a call, and for how long it has been paused
        self._first_call_count = 0

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    def send_task(self, task: Task, problem_id: int, setup: bytes) -> None:
        """`setup` is a pickled ProcessSetup, which is sent if `problem_id` is new."""
        is_new = problem_id != self.problem_id
        self._first_call_count = 0 if is_new else self._read_activity().call_count
        self.task, self.problem_id, self.changed_at = task, problem_id, time.monotonic()
        with suppress(ConnectionError):  # its end is noticed like that of a busy process
            self.connection.send_bytes(pickle.dumps((setup if is_new else None, task)))

    def receive_outcome(self) -> Any:
        """Raises EOFError or OSError if the process has ended."""
        outcome = pickle.loads(self.connection.recv_bytes())
        self.task, self.changed_at = None, time.monotonic()
        return outcome

    def read_call(self) -> ActiveCall:
        return self._describe_call(self._read_activity())

    def find_overdue_call(self) -> ActiveCall | None:
        """Return the current model call if it has exceeded its task's timeout."""
        if self.task is None or self.task.timeout_s is None:
            return None
        activity = self._read_activity()
        limit_s = self.task.timeout_s + self.task.warmup_s * (activity.call_count == 1)
        call = self._describe_call(activity)
        return call if activity.is_model_call and call.elapsed_s > limit_s else None

    def pause(self) -> None:
        self.paused_at = time.monotonic()
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        began_at = self._read_activity().began_at
        self._pauses, self.paused_at = (began_at, self._get_paused_s(began_at)), None
        self._signal_group(signal.SIGCONT)

    def kill(self) -> None:
        self._signal_group(signal.SIGKILL)
        self._process.kill()

    def close(self) -> None:
        """Wait for the killed process, and delete its copy of the model."""
        self._process.join()
        self.connection.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _read_activity(self) -> _Activity:
        return _Activity(*_ACTIVITY_FORMAT.unpack_from(self._memory))

    def _get_paused_s(self, began_at: float) -> float:
        earlier_s = self._pauses[1] if self._pauses[0] == began_at else 0
        return earlier_s + (time.monotonic() - self.paused_at if self.paused_at else 0)

    def _describe_call(self, activity: _Activity) -> ActiveCall:
        began_at = activity.began_at
        elapsed_s = time.monotonic() - began_at - self._get_paused_s(began_at) if began_at else 0
        call_count = max(activity.call_count - self._first_call_count, 0)
        return ActiveCall(range(activity.start, activity.stop), elapsed_s, call_count)


def _serve_tasks(connection: Connection, memory: mmap.mmap, directory: Path) -> None:
    os.setpgid(0, 0)
    set_parent_death_signal()
    for number in EXTERNAL_SIGNALS[1:]:
        signal.signal(number, signal.SIG_DFL)
    call_count, write_activity = 0, _ACTIVITY_FORMAT.pack_into

    def record_call(start: int, stop: int) -> None:
        nonlocal call_count
        call_count += 1
        write_activity(memory, 0, start, stop, call_count, True, time.monotonic())

    def record_scoring(start: int, stop: int) -> None:
        write_activity(memory, 0, start, stop, call_count, False, time.monotonic())

    with suppress(EOFError, ConnectionError):
        while True:
            setup, task = pickle.loads(connection.recv_bytes())
            if setup is not None:
                problem, prepare_process = pickle.loads(setup)
                if prepare_process is not None:
                    prepare_process()
                set_thread_count(problem.spec.threads)
                context = WorkerContext(problem, directory, record_call, record_scoring)
                call_count = 0
            connection.send_bytes(pickle.dumps(run_task(task, context)))
