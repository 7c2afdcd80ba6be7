"""Routes to launch, list, control and inspect runs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from abcboard_backend.dependencies import (
    DataDirectoryDep,
    IdempotencyKey,
    JobServiceDep,
    RunDep,
    RunDirectoryDep,
    RunIndexDep,
    RunServiceDep,
)
from abcboard_backend.rescoring import Rescoring, build_rescoring_spec
from abcboard_backend.run_index import RunList, RunQuery
from abcboard_backend.run_service import RunEdit
from abcboard_backend.scripts import capture_spec
from abcboard_core.run import Run
from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.run import ErrorPolicy, RunSpec, SimulationTimeout, StopRules
from abcboard_core.store.restore import restore_inputs
from abcboard_core.store.run_directory import FrozenModel

router = APIRouter(prefix="/runs", tags=["runs"])


class Resume(SpecModel):
    stop: StopRules | None = None
    """Replaces the run's stop rules. Limits are totals for the whole run."""
    simulation_timeout_s: SimulationTimeout | None = None
    """Replaces the run's, if given. Null removes it."""
    on_error: ErrorPolicy | None = None

    def list_changes(self) -> dict[str, Any]:
        """Return the fields of the spec to replace, besides `stop`."""
        changes = self.model_dump(include={"simulation_timeout_s"}, exclude_unset=True)
        return changes | ({"on_error": self.on_error} if self.on_error else {})


@router.post("")
async def create_run(
    spec: RunSpec,
    run_service: RunServiceDep,
    run_index: RunIndexDep,
    data_directory: DataDirectoryDep,
    job_service: JobServiceDep,
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """Queue a run, with its own copies of the model and the data."""
    capture = await capture_spec(spec, data_directory, job_service)
    return await run_in_threadpool(
        lambda: run_index.get_run(run_service.launch_run(spec, capture, idempotency_key))
    )


@router.get("")
def list_runs(query: Annotated[RunQuery, Query()], run_index: RunIndexDep) -> RunList:
    """Search, filter, sort and paginate the runs."""
    return run_index.search_runs(query)


@router.get("/{run_id}")
async def get_run(run: RunDep) -> Run:
    """Get the run's current state."""
    return run


@router.patch("/{run_id}")
def edit_run(
    run_directory: RunDirectoryDep,
    edit: RunEdit,
    run_service: RunServiceDep,
    run_index: RunIndexDep,
) -> Run:
    """Change the name, notes or tags. With `original`, concurrent edits are not overwritten."""
    run_service.edit_run(run_directory, edit)
    return run_index.get_run(run_directory.id)


@router.delete("/{run_id}", status_code=204)
def delete_run(run_id: str, data_directory: DataDirectoryDep, run_service: RunServiceDep) -> None:
    """Permanently delete the run and its results. An active run is cancelled first."""
    run_service.delete_run(data_directory.get_run_directory(run_id))


@router.post("/{run_id}/cancel")
def cancel_run(run_directory: RunDirectoryDep, run_index: RunIndexDep) -> Run:
    """Cancel the run unless it has ended. It keeps its generations and can be resumed."""
    run_directory.cancel_task()
    return run_index.get_run(run_directory.id)


@router.post("/{run_id}/resume")
def resume_run(
    run: RunDep, run_service: RunServiceDep, run_index: RunIndexDep, resume: Resume | None = None
) -> Run:
    """Resume a cancelled or failed run, or extend a finished one.

    The results equal those of an uninterrupted run.
    """
    resume = resume or Resume()
    run_service.resume_run(run, resume.stop, resume.list_changes())
    return run_index.get_run(run.id)


@router.post("/{run_id}/rescore")
async def rescore_run(
    run_directory: RunDirectoryDep,
    rescoring: Rescoring,
    run_service: RunServiceDep,
    run_index: RunIndexDep,
    data_directory: DataDirectoryDep,
    job_service: JobServiceDep,
) -> Run:
    """Queue a run that reuses this run's stored simulations with another distance."""
    source = await run_in_threadpool(restore_inputs, run_directory, data_directory.path)
    spec = build_rescoring_spec(run_directory.id, source, rescoring)
    return await create_run(spec, run_service, run_index, data_directory, job_service)


@router.post("/{run_id}/allow-execution")
def allow_run_execution(
    run_directory: RunDirectoryDep, run_service: RunServiceDep, run_index: RunIndexDep
) -> Run:
    """Let workers execute an imported run's code, with all permissions of the worker's user.

    From then on, viewing, checking, resuming or copying the run may execute its model.
    """
    run_service.allow_execution(run_directory)
    return run_index.get_run(run_directory.id)


@router.get("/{run_id}/log", response_class=PlainTextResponse)
def get_run_log(run_id: str, data_directory: DataDirectoryDep) -> str:
    """Get the last megabyte of the model's and the worker's output."""
    return data_directory.get_run_directory(run_id).read_log()


@router.get("/{run_id}/versions")
def get_run_versions(run_directory: RunDirectoryDep) -> dict[str, str]:
    """Get the Python and library versions of the worker that last executed the run."""
    return run_directory.read_versions()


@router.get("/{run_id}/source")
def get_run_source(run_directory: RunDirectoryDep) -> list[FrozenModel]:
    """Get the run's snapshot of its model, or of each candidate."""
    return run_directory.read_model_snapshots()
