"""Leases on the server of a local data directory, which is started on demand.

Each client holds a shared lock on one file. A temporary server waits for the exclusive lock, so it
stops after its last client has exited, even if that client was killed.
"""

import fcntl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from abcboard.errors import ServerError
from abcboard.worker_exit import read_worker_exit
from abcboard_core.local_server import LocalServer, find_server
from abcboard_core.store.files import require_flock, try_lock

CLIENTS_LOCK = "clients.lock"
TEMPORARY_SERVER_MARKER = "temporary_server.lock"
"""A file that a temporary server keeps open for its lifetime."""

_SERVER_MODULE = "abcboard.temporary_server"
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30
_MAX_LOG_CHARACTERS = 2000  # quoted in an error message


class Lease:
    def __init__(self, data_directory: Path) -> None:
        self.data_directory = data_directory.expanduser().resolve()
        if not (self.data_directory / "server.lock").exists():
            from abcboard_core.store.data_directory import DataDirectory

            DataDirectory.open(self.data_directory)
        require_flock(self.data_directory)
        self._log_path = self.data_directory / "server.log"
        self._lock_file = (self.data_directory / CLIENTS_LOCK).open("a+")
        fcntl.flock(self._lock_file, fcntl.LOCK_SH)

    def get_server(self) -> LocalServer:
        with try_lock(self.data_directory / "starting.lock", _START_TIMEOUT_S):
            return find_server(self.data_directory) or self._start_server()

    def check_worker(self) -> None:
        """Raise ServerError with the worker's output if it has exited more than once."""
        worker_exit = read_worker_exit(self.data_directory)
        if worker_exit and worker_exit.exit_count > 1:
            cause = self._read_log_tail(worker_exit.log_start, worker_exit.log_end)
            raise ServerError(
                f"The worker cannot start. Its output in {self._log_path} is:\n{cause}"
            )

    def _read_log_tail(self, start: int = 0, end: int | None = None) -> str:
        """Return the last characters of the log's byte range [start, end)."""
        text = self._log_path.read_bytes()[start:end].decode(errors="replace")
        return text[-_MAX_LOG_CHARACTERS:].strip()

    def _start_server(self) -> LocalServer:
        with self._log_path.open("wb") as output:
            process = subprocess.Popen(
                # -P prevents files in the working directory from shadowing modules.
                [sys.executable, "-P", "-m", _SERVER_MODULE, self.data_directory],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Only the client receives Ctrl-C, so that it can cancel its runs first.
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        deadline = time.monotonic() + _START_TIMEOUT_S
        while process.returncode is None and time.monotonic() < deadline:
            if server := find_server(self.data_directory):
                return server
            time.sleep(0.01)
        # An `abcboard serve` may have acquired the server lock first.
        if server := find_server(self.data_directory):
            return server
        cause = self._read_log_tail()
        raise ServerError(f"No server could be started on {self.data_directory}.\n{cause}")

    def release(self) -> None:
        """Release the lease. The last client also stops a temporary server and waits for it."""
        with self._lock_file as file:
            try:
                fcntl.flock(file, fcntl.LOCK_UN)
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                # Blocks only while the stopping server holds the lock.
                fcntl.flock(file, fcntl.LOCK_SH)
            else:
                stop_temporary_server(self.data_directory)


def stop_temporary_server(data_directory: Path) -> None:
    """Stop the temporary server, if any. The next server takes over its runs and clients."""
    if (server := find_server(data_directory)) and is_temporary_server(server, data_directory):
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(server.pid)
            process.terminate()
            deadline = time.monotonic() + _STOP_TIMEOUT_S
            # wait() could block on a zombie: another client may be the server's parent.
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


def is_temporary_server(server: LocalServer, data_directory: Path) -> bool:
    """Check whether `server` is a temporary server on this machine.

    The recorded pid may belong to another machine, so the marker file must be open in that process.
    """
    import psutil

    with suppress(psutil.Error):
        marker_path = str(data_directory.resolve() / TEMPORARY_SERVER_MARKER)
        return any(file.path == marker_path for file in psutil.Process(server.pid).open_files())
    return False
