"""Process lifetime: parent-death signal, exit errors and process tree termination."""

import ctypes
import io
import multiprocessing
import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from abcboard_core.errors import RunError

EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_PR_SET_PDEATHSIG = 1


def set_parent_death_signal() -> None:
    """On Linux, have the kernel kill this process when the thread that forked it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        parent = multiprocessing.parent_process()
        if parent is not None and not parent.is_alive():  # the parent exited before the prctl call
            os._exit(1)


class SimulationError(RunError):
    """One simulation raised or crashed, and the spec's `on_error` is "fail"."""


class SimulationKilledError(RunError):
    """A simulation process received an external signal, so the run may succeed if resumed."""


def describe_exit(exit_code: int) -> str:
    """Describe the end of a process from its `multiprocessing` exit code."""
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    return f"died of {signal.Signals(-exit_code).name}"


def make_exit_error(subject: str, exit_code: int) -> RunError:
    message = f"{subject} {describe_exit(exit_code)}."
    if -exit_code in EXTERNAL_SIGNALS:
        return SimulationKilledError(f"{message} It may have run out of memory.")
    return RunError(message)


def kill_process_trees(pids: list[int]) -> None:
    """Kill processes and all of their descendants."""
    if not pids:
        return
    for pid in pids:
        _send_signal(pid, signal.SIGSTOP)  # so that it starts no further process
    children = defaultdict(list)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            children[process.ppid()].append(process.pid)
    remaining = list(pids)
    while remaining:
        _send_signal(pid := remaining.pop(), signal.SIGKILL)
        remaining += children.pop(pid, [])


def kill_session(session_id: int) -> None:
    """Kill all processes of a session, and its leader last, which may be the caller."""
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if pid != session_id and os.getsid(pid) == session_id:
                os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(session_id, signal.SIGKILL)


def redirect_output(path: Path) -> None:
    with path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)


def _send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
