"""FastAPI dependencies, as annotated types for route parameters."""

from typing import Annotated, Any

from fastapi import Depends, Header, Request

from abcboard_backend.auth import Auth
from abcboard_backend.broadcaster import EventBroadcaster
from abcboard_backend.jobs import JobService
from abcboard_backend.publisher import TaskPublisher
from abcboard_backend.quantities import RunQuantities
from abcboard_backend.run_index import RunIndex
from abcboard_backend.run_service import RunService
from abcboard_backend.settings import Settings
from abcboard_core.errors import ConflictError
from abcboard_core.run import Run
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.run_directory import RunDirectory


def _depend_on_app_state(name: str) -> Any:
    # Async avoids a dispatch to the thread pool.
    async def get_state_attribute(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(get_state_attribute)


SettingsDep = Annotated[Settings, _depend_on_app_state("settings")]
DataDirectoryDep = Annotated[DataDirectory, _depend_on_app_state("data_directory")]
AuthDep = Annotated[Auth, _depend_on_app_state("auth")]
PublisherDep = Annotated[TaskPublisher, _depend_on_app_state("publisher")]
RunIndexDep = Annotated[RunIndex, _depend_on_app_state("run_index")]
JobServiceDep = Annotated[JobService, _depend_on_app_state("job_service")]
RunServiceDep = Annotated[RunService, _depend_on_app_state("run_service")]
BroadcasterDep = Annotated[EventBroadcaster, _depend_on_app_state("broadcaster")]


def _get_run(run_id: str, run_index: RunIndexDep) -> Run:
    return run_index.get_run(run_id)


RunDep = Annotated[Run, Depends(_get_run)]
"""The run of the path parameter run_id, even if corrupt. It is cached: do not mutate it."""


async def _get_run_directory(run: RunDep, data_directory: DataDirectoryDep) -> RunDirectory:
    if run.damaged:
        raise ConflictError(run.error)
    return data_directory.get_run_directory(run.id)


RunDirectoryDep = Annotated[RunDirectory, Depends(_get_run_directory)]
"""The directory of the path parameter run_id. A corrupt run raises ConflictError."""


async def _get_quantities(
    run: RunDep, run_directory: RunDirectoryDep, job_service: JobServiceDep
) -> RunQuantities:
    return RunQuantities(job_service, run_directory, run)


QuantitiesDep = Annotated[RunQuantities, Depends(_get_quantities)]

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=200, description="Repeating a request with the same key launches nothing."),
]
