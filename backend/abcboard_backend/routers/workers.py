"""The route for worker and queue status."""

import json
import math
from contextlib import suppress

from fastapi import APIRouter

from abcboard_backend.dependencies import DataDirectoryDep, PublisherDep, RunIndexDep
from abcboard_core.api_model import ApiModel
from abcboard_core.errors import NotFoundError
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.job_directory import JobDirectory
from abcboard_core.workers import Worker, list_live_workers

router = APIRouter(tags=["server"])


class RunningJob(ApiModel):
    kind: str
    run: str | None
    """The id of the run that it analyzes, if any."""
    progress: float


class BusyWorker(Worker):
    runs: list[str]
    """The ids of the runs that the worker is executing."""
    jobs: list[RunningJob]


class Workers(ApiModel):
    workers: list[BusyWorker]
    queue: list[str]
    """The ids of the waiting runs, in queue order."""
    broker_reachable: bool


@router.get("/workers")
def list_workers(
    data_directory: DataDirectoryDep, publisher: PublisherDep, run_index: RunIndexDep
) -> Workers:
    """List the workers with their runs, jobs and clusters, and the queued runs."""
    runs = []
    for run_id in publisher.list_task_ids("runs"):
        with suppress(NotFoundError):
            runs.append(run_index.get_cached_run(run_id))
    running = [run for run in runs if run.status == "running"]
    return Workers(
        workers=[
            BusyWorker(
                **dict(worker),
                runs=[run.id for run in running if run.worker == worker.id],
                jobs=_list_jobs(data_directory, worker),
            )
            for worker in list_live_workers(data_directory.workers, timeout_s=math.inf)
        ],
        queue=[run.id for run in runs if run.is_waiting],
        broker_reachable=publisher.broker_reachable,
    )


def _list_jobs(data_directory: DataDirectory, worker: Worker) -> list[RunningJob]:
    jobs = []
    for job_id in worker.job_ids:
        directory = JobDirectory(data_directory.jobs / job_id)
        with suppress(OSError, ValueError):
            spec, progress = directory.read_spec(), directory.read_state().progress
            run_id = json.loads(spec.request).get("run")
            jobs.append(RunningJob(kind=spec.kind, run=run_id, progress=progress))
    return jobs
