"""Routes for the coverage check, which refits a run on datasets simulated from its prior."""

from typing import Annotated

from fastapi import APIRouter, Query

from abcboard_backend import coverage_checks
from abcboard_backend.coverage_checks import CoverageJob
from abcboard_backend.dependencies import DataDirectoryDep, JobServiceDep, RunDirectoryDep
from abcboard_core.analysis.coverage import CoverageOptions, estimate_coverage_cost
from abcboard_core.analysis.reports import CoverageEstimate
from abcboard_core.errors import NotFoundError

router = APIRouter(prefix="/runs/{run_id}/coverage", tags=["results"])


@router.get("/estimate")
def estimate_coverage(
    run_directory: RunDirectoryDep, options: Annotated[CoverageOptions, Query()]
) -> CoverageEstimate:
    """Estimate the cost of a coverage check with these options."""
    return estimate_coverage_cost(run_directory.read_run(), options)


@router.post("")
def start_coverage(
    run_directory: RunDirectoryDep,
    data_directory: DataDirectoryDep,
    job_service: JobServiceDep,
    options: CoverageOptions | None = None,
) -> CoverageJob:
    """Start a coverage check, replacing the run's previous one."""
    return coverage_checks.start_coverage(
        job_service, data_directory, run_directory, options or CoverageOptions()
    )


@router.get("")
def get_coverage(run_directory: RunDirectoryDep, job_service: JobServiceDep) -> CoverageJob:
    """Get the latest check's progress, and its result once it has finished."""
    if job := coverage_checks.find_latest_coverage(job_service, run_directory):
        return job
    raise NotFoundError("No coverage check of this run has been started.")


@router.delete("")
def cancel_coverage(
    run_directory: RunDirectoryDep, data_directory: DataDirectoryDep, job_service: JobServiceDep
) -> CoverageJob:
    """Cancel the latest check, if it has not ended."""
    data_directory.get_job_directory(get_coverage(run_directory, job_service).id).cancel_task()
    return get_coverage(run_directory, job_service)
