"""Routes for the preflight, in which a worker tests a spec's model before launch."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from abcboard_backend.dependencies import DataDirectoryDep, JobServiceDep
from abcboard_backend.scripts import capture_spec
from abcboard_core.errors import ConflictError, InputError
from abcboard_core.job import Job
from abcboard_core.preflight import PREFLIGHT, Preflight, PreflightSpec, build_preflight_request
from abcboard_frontend.figures.checks import plot_predictive
from abcboard_frontend.figures.layout import Figure

router = APIRouter(tags=["preflight"])


@router.post("/preflight")
async def start_preflight(
    spec: PreflightSpec, data_directory: DataDirectoryDep, job_service: JobServiceDep
) -> Job[Preflight]:
    """Simulate from the prior for a few seconds. POST /jobs/{id}/cancel ends it early."""
    capture = await capture_spec(spec, data_directory, job_service)
    request = await run_in_threadpool(build_preflight_request, spec, data_directory.path, capture)
    return await run_in_threadpool(job_service.submit_job, PREFLIGHT, request)


@router.get("/preflight/{job_id}")
def get_preflight(job_id: str, job_service: JobServiceDep) -> Job[Preflight]:
    """Get a preflight's progress, and its result once it has finished."""
    return job_service.get_job(PREFLIGHT, job_id)


@router.get("/preflight/{job_id}/figure")
def get_preflight_figure(
    job_id: str,
    job_service: JobServiceDep,
    model: Annotated[int, Query(ge=0)] = 0,
    width: Annotated[int, Query(ge=0, le=10_000)] = 900,
) -> Figure:
    """Plot the prior predictive simulations over the observed data."""
    job = job_service.get_job(PREFLIGHT, job_id)
    if job.result is None:
        raise ConflictError(job.error or f"The preflight is {job.status}, and has no result.")
    if model >= len(job.result.trials):
        raise InputError(
            f"the preflight tried {len(job.result.trials)} model(s), so index {model} is invalid.",
            field="model",
        )
    return plot_predictive(job.result.trials[model].predictive, width)
