"""The worker registry: a lock and a heartbeat file per worker in the data directory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from abcboard_core.api_model import ApiModel
from abcboard_core.cluster import ClusterStatus
from abcboard_core.store.files import try_lock, write_text_atomically

HEARTBEAT_INTERVAL_S = 5
HEARTBEAT_TIMEOUT_S = 60  # allows for clock skew between machines
UNRESPONSIVE_S = 15
"""A worker or a run that has written nothing for this long is reported as frozen."""


class Worker(ApiModel):
    """One worker process."""

    id: str
    host: str
    pid: int
    cores: int
    """The number of cores that its runs and jobs share."""
    started: datetime
    ready: bool = False
    """False while it loads the engine."""
    is_responding: bool = True
    busy_cores: int = 0
    """Those that are simulating or training."""
    run_count: int = 0
    job_ids: list[str] = []
    cluster: ClusterStatus | None = None
    """The Dask cluster on which its runs simulate."""


@contextmanager
def register_worker(registry_directory: Path, worker: Worker) -> Iterator[None]:
    """Hold the worker's lock. The OS releases it on exit, so a crash is detected immediately."""
    with try_lock(registry_directory / f"{worker.id}.lock", timeout_s=10):
        write_heartbeat(registry_directory, worker)
        try:
            yield
        finally:
            _unregister_worker(registry_directory / f"{worker.id}.json")


def write_heartbeat(registry_directory: Path, worker: Worker) -> None:
    with suppress(OSError):  # on a full disk, the modification time alone is the heartbeat
        (registry_directory / f"{worker.id}.json").touch()
        write_text_atomically(registry_directory / f"{worker.id}.json", worker.model_dump_json())


def list_live_workers(
    registry_directory: Path, timeout_s: float = HEARTBEAT_TIMEOUT_S
) -> list[Worker]:
    """List the workers that hold their lock and have a recent heartbeat, oldest first."""
    workers = []
    for heartbeat_file in registry_directory.glob("*.json"):
        with (
            try_lock(heartbeat_file.with_suffix(".lock")) as is_acquired,
            suppress(OSError, ValidationError),
        ):
            if is_acquired:
                _unregister_worker(heartbeat_file)
            elif (age_s := time.time() - heartbeat_file.stat().st_mtime) < timeout_s:
                workers.append(Worker.model_validate_json(heartbeat_file.read_bytes()))
                workers[-1].is_responding = age_s < UNRESPONSIVE_S
    return sorted(workers, key=lambda worker: worker.started)


def _unregister_worker(heartbeat_file: Path) -> None:
    heartbeat_file.unlink(missing_ok=True)
    heartbeat_file.with_suffix(".lock").unlink(missing_ok=True)
