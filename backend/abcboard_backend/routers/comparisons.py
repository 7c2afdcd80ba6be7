"""Routes for comparisons: groups of runs that are launched, cancelled and extended together."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from abcboard_backend.dependencies import (
    DataDirectoryDep,
    IdempotencyKey,
    JobServiceDep,
    RunIndexDep,
    RunServiceDep,
)
from abcboard_backend.results import parse_run_ids
from abcboard_backend.routers.runs import Resume
from abcboard_backend.run_index import RunIndex
from abcboard_backend.run_service import RunService
from abcboard_backend.scripts import capture_spec
from abcboard_core.api_model import ApiModel
from abcboard_core.errors import ConflictError, InputError
from abcboard_core.run import ENDED_STATUSES, Comparison, Run
from abcboard_core.spec.run import ComparisonSpec
from abcboard_core.store.data_directory import DataDirectory

router = APIRouter(tags=["comparisons"])

RunIdsQuery = Annotated[str, Query(description="Comma-separated run ids.")]


class GroupResult(ApiModel):
    """The outcome of an action on several runs."""

    runs: list[Run]
    skipped: dict[str, str]
    """Why the action did not apply, by run id."""


@router.post("/comparisons")
async def create_comparison(
    spec: ComparisonSpec,
    run_service: RunServiceDep,
    data_directory: DataDirectoryDep,
    job_service: JobServiceDep,
    idempotency_key: IdempotencyKey = None,
) -> Comparison:
    """Queue one run for each data set, analysis, distance and replicate."""
    capture = await capture_spec(spec, data_directory, job_service)
    return await run_in_threadpool(run_service.launch_comparison, spec, capture, idempotency_key)


@router.get("/comparisons/{comparison_id}")
def get_comparison(comparison_id: str, data_directory: DataDirectoryDep) -> Comparison:
    """Get a comparison, excluding its deleted runs."""
    return data_directory.read_comparison(comparison_id)


@router.post("/comparisons/{comparison_id}/cancel")
def cancel_comparison(
    comparison_id: str, data_directory: DataDirectoryDep, run_index: RunIndexDep
) -> GroupResult:
    """Cancel each run of the comparison that has not ended."""
    run_ids = data_directory.read_comparison(comparison_id).runs
    return _cancel_all(run_ids, data_directory, run_index)


@router.post("/cancel")
def cancel_runs(
    runs: RunIdsQuery, data_directory: DataDirectoryDep, run_index: RunIndexDep
) -> GroupResult:
    """Cancel each of the runs that has not ended."""
    return _cancel_all(parse_run_ids(runs), data_directory, run_index)


@router.post("/comparisons/{comparison_id}/resume")
def resume_comparison(
    comparison_id: str,
    data_directory: DataDirectoryDep,
    run_service: RunServiceDep,
    run_index: RunIndexDep,
    resume: Resume | None = None,
) -> GroupResult:
    """Resume or extend each run of the comparison that can be. A 409 means that none can."""
    run_ids = data_directory.read_comparison(comparison_id).runs
    return _resume_all(run_ids, resume or Resume(), run_service, run_index)


@router.post("/resume")
def resume_runs(
    runs: RunIdsQuery,
    run_service: RunServiceDep,
    run_index: RunIndexDep,
    resume: Resume | None = None,
) -> GroupResult:
    """Resume or extend each of the runs that can be. A 409 means that none can."""
    return _resume_all(parse_run_ids(runs), resume or Resume(), run_service, run_index)


def _cancel_all(
    run_ids: Sequence[str], data_directory: DataDirectory, run_index: RunIndex
) -> GroupResult:
    runs = [run_index.get_run(run_id) for run_id in run_ids]
    skipped = {run.id: "It had already ended." for run in runs if run.status in ENDED_STATUSES}
    # In reverse queue order, so that no queued run starts in a freed slot.
    for run in reversed(runs):
        if run.id not in skipped:
            data_directory.get_run_directory(run.id).cancel_task()
    return GroupResult(runs=[run_index.get_run(run_id) for run_id in run_ids], skipped=skipped)


def _resume_all(
    run_ids: Sequence[str], resume: Resume, run_service: RunService, run_index: RunIndex
) -> GroupResult:
    skipped = {}
    for run in [run_index.get_run(run_id) for run_id in run_ids]:
        try:
            run_service.resume_run(run, resume.stop, resume.list_changes())
        except (ConflictError, InputError) as error:
            skipped[run.id] = str(error)
    if run_ids and len(skipped) == len(run_ids):
        raise ConflictError(skipped[run_ids[0]])
    return GroupResult(runs=[run_index.get_run(run_id) for run_id in run_ids], skipped=skipped)
