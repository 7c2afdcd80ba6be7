"""Decides when a worker takes another run from the queue."""

import time

from abcboard_core.workers import list_live_workers
from abcboard_worker.service.supervisor import Supervisor

_LONG_RUN_S = 1
_MIN_EXTRA_RUNS = 4


def can_accept_run(supervisor: Supervisor, start_times: list[float]) -> bool:
    """`start_times` are those of the worker's runs.

    Beyond one run for each core, a new run shares the cores only where it would otherwise wait
    behind long ones.
    """
    cores = supervisor.cores
    if len(start_times) < cores:
        return True
    is_full = len(start_times) >= cores + max(cores, _MIN_EXTRA_RUNS)
    if is_full or time.monotonic() - max(start_times) < _LONG_RUN_S:
        return False
    workers = list_live_workers(supervisor.data_directory / "workers")
    return not any(
        each.ready and each.is_responding and each.run_count < each.cores
        for each in workers
        if each.id != supervisor.id
    )
