"""The record of the last exit of a server's own worker, which local clients read."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from abcboard_core.store.files import write_text_atomically

_FILE_NAME = "worker_exit.json"


@dataclass(frozen=True)
class WorkerExit:
    exit_count: int
    """The number of unexpected worker exits since the server started."""
    log_start: int
    """With `log_end`, the byte range of the last worker's output in the server's stderr file."""
    log_end: int


def record_worker_exit(data_directory: Path, worker_exit: WorkerExit) -> None:
    with suppress(OSError):  # A full disk must not prevent the worker's restart.
        write_text_atomically(data_directory / _FILE_NAME, json.dumps(asdict(worker_exit)))


def read_worker_exit(data_directory: Path) -> WorkerExit | None:
    """Return the last exit, or None if the worker has not exited since the server started."""
    try:
        return WorkerExit(**json.loads((data_directory / _FILE_NAME).read_bytes()))
    except FileNotFoundError:
        return None


def clear_worker_exit(data_directory: Path) -> None:
    (data_directory / _FILE_NAME).unlink(missing_ok=True)
