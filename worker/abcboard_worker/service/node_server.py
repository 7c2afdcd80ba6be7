"""Runs the tasks that reach one Dask worker, in child processes, as a local run would."""

import pickle
import selectors
import shutil
import socket
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from abcboard_worker.cluster.protocol import HEADER_BYTES, REPORT_INTERVAL_S, Bundle, Report
from abcboard_worker.cluster.versions import find_version_conflicts
from abcboard_worker.engine.execution.bundle import unpack_problem
from abcboard_worker.engine.execution.local import LocalExecutor
from abcboard_worker.engine.execution.tasks import Task
from abcboard_worker.process_utils import redirect_output
from abcboard_worker.slots import SlotShare, SlotTable

_POLL_INTERVAL_S = 0.02
_BATCH_DELAY_S = 0.05  # how long results are collected while tasks are queued to replace them
_SEND_TIMEOUT_S = 60
_MAX_OUTPUT_BYTES = 2**16


class _RunSession:
    """One run's socket and processes."""

    socket: socket.socket

    def __init__(self, slot_table: SlotTable) -> None:
        self._directory = Path(tempfile.mkdtemp())
        self._log = (self._directory / "log.txt").open("w+b", buffering=0)
        self.executor = LocalExecutor(slot_table.cores)
        self.executor.slot_share = SlotShare(slot_table.cores, slot_table)
        self.executor.prepare_process = partial(redirect_output, self._directory / "log.txt")
        self._is_started = False
        self._numbers: dict[Task, int] = {}
        self._outcomes: list[tuple[int, Any]] = []
        self._reported_at = self._inspected_at = 0.0

    def attach_socket(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.socket.settimeout(_SEND_TIMEOUT_S)

    def read_message(self) -> None:
        """Raises EOFError or OSError once the run is gone."""
        message = pickle.loads(self._receive(int.from_bytes(self._receive(HEADER_BYTES))))
        if isinstance(message, Bundle):
            self._start_run(message)
            return
        for number, content in message:
            self._numbers[task := pickle.loads(content)] = number
            self.executor.submit(task)

    def collect_outcomes(self) -> None:
        if not self._is_started:
            return
        for task, outcome in self.executor.wait_for_completions(0):
            self._outcomes.append((self._numbers.pop(task), outcome))
        now, slot_count = time.monotonic(), self.executor.get_slot_count()
        delay_s = _BATCH_DELAY_S if len(self._numbers) > slot_count else 0
        longest_call = None
        if now - self._inspected_at > REPORT_INTERVAL_S:
            self._inspected_at = now
            if longest := self.executor.find_longest_call():
                longest_call = (self._numbers[longest[0]], longest[1])
        elif not self._outcomes or now - self._reported_at < delay_s:
            return
        self._send_report(Report(slot_count, self._outcomes, longest_call, self._read_output()))
        self._outcomes, self._reported_at = [], now

    def close(self) -> None:
        self.executor.close()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # other runs' processes have inherited it
        self.socket.close()
        self._log.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _start_run(self, bundle: Bundle) -> None:
        if conflicts := find_version_conflicts(bundle.versions):
            refusal = (
                f"A simulation worker on {socket.gethostname()} has {'; '.join(conflicts)}. "
                "Install equal versions, restart that worker, and resume the run."
            )
            self._send_report(Report(refusal=refusal))
        else:
            self.executor.cancel()
            shutil.rmtree(self._directory / "models", ignore_errors=True)
            self.executor.start(unpack_problem(bundle.content, self._directory / "models"))
            self._is_started, self._numbers, self._outcomes = True, {}, []

    def _receive(self, size: int) -> bytearray:
        content = bytearray()
        while len(content) < size:
            if not (chunk := self.socket.recv(min(size - len(content), 2**20))):
                raise EOFError
            content += chunk
        return content

    def _send_report(self, report: Report) -> None:
        content = pickle.dumps(report)
        self.socket.sendall(len(content).to_bytes(HEADER_BYTES) + content)

    def _read_output(self) -> bytes:
        output = self._log.read(_MAX_OUTPUT_BYTES)
        if len(output) == _MAX_OUTPUT_BYTES:
            self._log.truncate(self._log.seek(0))
            output += b"\n[Log size limit exceeded: lines left out.]\n"
        return output


def serve_runs(control_descriptor: int, slot_table: SlotTable) -> None:
    """Return once the Dask worker has ended. There is one thread, so that it can fork."""
    control, sessions = socket.socket(fileno=control_descriptor), list[_RunSession]()
    control.set_inheritable(False)
    selector = selectors.DefaultSelector()
    selector.register(control, selectors.EVENT_READ)
    next_session = _RunSession(slot_table)
    while True:
        # Forking takes the server about 15 ms a process, so it does that between runs.
        is_active = bool(sessions) or next_session.executor.fork_idle_process()
        ready = {key.fileobj for key, _ in selector.select(_POLL_INTERVAL_S if is_active else None)}
        if control in ready:
            if not (descriptors := socket.recv_fds(control, 1, 1)[1]):
                return
            session, next_session = next_session, _RunSession(slot_table)
            session.attach_socket(descriptors[0])
            sessions.append(session)
            selector.register(session.socket, selectors.EVENT_READ)
            selector.register(session.executor, selectors.EVENT_READ)
        for session in list(sessions):
            try:
                if session.socket in ready:
                    session.read_message()
                session.collect_outcomes()
            except (EOFError, OSError):
                selector.unregister(session.socket)
                selector.unregister(session.executor)
                sessions.remove(session)
                session.close()
