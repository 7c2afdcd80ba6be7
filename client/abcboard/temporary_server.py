"""Runs `abcboard serve` on a free port for as long as any client holds a lease."""

import fcntl
import os
import signal
import sys
import threading
from pathlib import Path

from abcboard.cli import app
from abcboard.lease import CLIENTS_LOCK, TEMPORARY_SERVER_MARKER


def _stop_after_last_client(data_directory: Path) -> None:
    # The descriptor is never closed, so a new client blocks until this process has exited.
    fcntl.flock(os.open(data_directory / CLIENTS_LOCK, os.O_RDWR), fcntl.LOCK_EX)
    os.kill(os.getpid(), signal.SIGTERM)


def run_temporary_server(data_directory: Path) -> None:
    with (data_directory / TEMPORARY_SERVER_MARKER).open("a"):
        threading.Thread(target=_stop_after_last_client, args=[data_directory], daemon=True).start()
        app(["serve", "--data", str(data_directory), "--port", "0", "--no-browser"])


if __name__ == "__main__":
    run_temporary_server(Path(sys.argv[1]))
