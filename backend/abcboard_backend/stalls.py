"""Explains why a running run makes no progress."""

import time
from pathlib import Path

from abcboard_core.run import Run
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.workers import UNRESPONSIVE_S, list_live_workers


def is_frozen(run_directory: RunDirectory) -> bool:
    """Return whether the lock's holder has stopped writing, as it does several times a second."""
    try:
        return time.time() - run_directory.state_file.stat().st_mtime > UNRESPONSIVE_S
    except OSError:
        return False


def get_stall_reason(run: Run, runs_directory: Path, workers_directory: Path) -> str | None:
    if run.status != "running":
        return None
    if is_frozen(RunDirectory(runs_directory / run.id)):
        return (
            f"The run has not reported for over {UNRESPONSIVE_S} s. Its worker may be frozen, "
            "overloaded or cut off from the data directory. The run can still be cancelled."
        )
    if not (run.progress and run.progress.waiting):
        return None
    for worker in list_live_workers(workers_directory):
        if (
            worker.id == run.worker
            and (cluster := worker.cluster)
            and cluster.batch_jobs is not None
        ):
            return cluster.error or f"It waits for {cluster.batch_jobs} batch job(s) to start."
    return run.progress.waiting
