"""Locking, logging and stop conditions, shared by the processes of runs and jobs."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from abcboard_core.errors import AbcboardError, is_disk_full
from abcboard_core.run import ENDED_STATUSES
from abcboard_core.store.task_directory import TaskDirectory
from abcboard_worker.process_utils import redirect_output

_LOCK_TIMEOUT_S = 1  # the backend briefly acquires the same lock as a liveness check
_MAX_LOG_BYTES = 16 * 2**20
_RETAINED_LOG_BYTES = 2**20
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class TaskCancelled(BaseException):
    """The user cancelled the task."""


class WorkerShutdown(BaseException):
    """The worker is shutting down or has died, so the task must be requeued."""


class TaskLock:
    """This process's exclusive ownership of a run or job."""

    def __init__(self, directory: TaskDirectory) -> None:
        self._directory = directory
        self._next_trim_time = 0.0
        self.stop_requested = False
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, self._handle_stop_signal)
        os.register_at_fork(after_in_child=_reset_signal_handlers)

    def raise_if_stopped(self) -> None:
        """Raise TaskCancelled or WorkerShutdown if the task must stop. Callers poll this."""
        if self._directory.cancel_marker.exists() or not self._directory.path.exists():
            raise TaskCancelled
        if self.stop_requested or _is_orphaned():
            raise WorkerShutdown
        if time.monotonic() > self._next_trim_time:
            self._next_trim_time = time.monotonic() + 0.25
            with suppress(OSError):
                self._trim_log()

    def log_message(self, text: str) -> None:
        """Append `text` to the task's log, with a timestamp."""
        with suppress(OSError):
            timestamp = datetime.now().astimezone().isoformat(" ", "seconds")
            os.write(sys.stderr.fileno(), f"[{timestamp}] {text}\n".encode(errors="replace"))

    def _handle_stop_signal(self, *_: object) -> None:
        self.stop_requested = True

    def _trim_log(self) -> None:
        """Keep only the head and tail of a log above _MAX_LOG_BYTES, to bound its disk usage."""
        if self._directory.log.stat().st_size > _MAX_LOG_BYTES:
            with self._directory.log.open("r+b") as log:
                log.seek(-_RETAINED_LOG_BYTES, os.SEEK_END)
                tail = log.read(_RETAINED_LOG_BYTES)
                log.seek(_RETAINED_LOG_BYTES)
                log.write(b"\n[Log size limit exceeded: lines left out.]\n" + tail)
                log.truncate()


@contextmanager
def acquire_task(directory: TaskDirectory) -> Iterator[TaskLock | None]:
    """Lock the task in `directory`, or yield None if it has ended or is already locked.

    This makes duplicate deliveries from the broker idempotent.
    """
    with directory.acquire_lock(_LOCK_TIMEOUT_S) as is_acquired:
        if is_acquired and directory.reconcile_status() not in ENDED_STATUSES:
            redirect_output(directory.log)
            yield TaskLock(directory)
        else:
            yield None


def format_error(error: Exception) -> str:
    """Format `error` as a user-facing message."""
    if isinstance(error, AbcboardError):
        text = str(error)
    elif is_disk_full(error):
        text = "The disk is full. Free some space, then retry. Completed generations are kept."
    else:
        text = "Internal error in the worker:\n" + "".join(traceback.format_exception(error))
    return text.encode(errors="replace").decode()


def _is_orphaned() -> bool:
    supervisor = multiprocessing.parent_process()
    return supervisor is None or not supervisor.is_alive()


def _reset_signal_handlers() -> None:
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
