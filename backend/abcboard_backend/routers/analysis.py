"""Routes for credible intervals, checks, predictive simulations and the scoreboard."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from abcboard_backend import results
from abcboard_backend.dependencies import (
    DataDirectoryDep,
    JobServiceDep,
    QuantitiesDep,
    RunDirectoryDep,
    RunIndexDep,
)
from abcboard_backend.routers.posterior import GenerationQuery, ModelQuery
from abcboard_core.analysis.reports import Checks, Finding, Predictive, Scoreboard
from abcboard_core.analysis.summary import Intervals
from abcboard_core.errors import ConflictError
from abcboard_core.store.run_directory import RunDirectory

router = APIRouter(tags=["results"])


@router.get("/runs/{run_id}/intervals")
async def get_intervals(quantities: QuantitiesDep, model: ModelQuery = 0) -> Intervals:
    """Get each quantity's median and central 50% and 95% intervals, by generation."""
    return await quantities.get_intervals(model)


@router.get("/runs/{run_id}/findings")
async def get_findings(
    run_directory: RunDirectoryDep, job_service: JobServiceDep, model: ModelQuery = 0
) -> list[Finding]:
    """List the checks that the run failed. `/checks` also lists those that could not run."""
    return (await get_checks(run_directory, job_service, model)).findings


@router.get("/runs/{run_id}/checks")
async def get_checks(
    run_directory: RunDirectoryDep, job_service: JobServiceDep, model: ModelQuery = 0
) -> Checks:
    """Get the findings and the skipped checks. The run passed if both lists are empty."""
    return await results.get_checks(
        job_service, run_directory, await asyncio.to_thread(run_directory.read_run), model
    )


@router.get("/runs/{run_id}/predictive")
async def get_predictive(
    run_directory: RunDirectoryDep,
    job_service: JobServiceDep,
    source: Literal["accepted", "fresh"] = "accepted",
    t: GenerationQuery = None,
    model: ModelQuery = 0,
) -> Predictive:
    """Get predictive bands of the accepted simulations, or of fresh ones from a worker."""
    return await results.get_predictive_check(job_service, run_directory, source, t, model)


@router.get("/scoreboard")
async def get_scoreboard(
    data_directory: DataDirectoryDep,
    run_index: RunIndexDep,
    job_service: JobServiceDep,
    runs: Annotated[str, Query(description="Comma-separated run ids.")],
    reference: Annotated[str | None, Query(description="The id of the reference run.")] = None,
    draws: Annotated[
        str | None, Query(description="The id of a dataset of reference draws, instead.")
    ] = None,
    curves: Annotated[
        bool, Query(description="Include reference distances of earlier generations.")
    ] = True,
) -> Scoreboard:
    """Compare the runs' cost, accuracy, variation between seeds and specs."""

    def get_run_directory(run_id: str) -> RunDirectory:
        if (run := run_index.get_run(run_id)).damaged:
            raise ConflictError(f"{run_id}: {run.error}")
        return data_directory.get_run_directory(run_id)

    # A deleted reference gives a warning, even if it is among the runs.
    run_ids = results.parse_run_ids(runs)
    if reference in run_ids and len(run_ids) > 1 and not run_index.has_run(reference):
        run_ids.remove(reference)
    run_directories = [get_run_directory(run_id) for run_id in run_ids]
    return await results.get_comparison_metrics(
        job_service, data_directory, run_directories, reference, draws, curves
    )
