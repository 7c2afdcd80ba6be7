"""Starts a run's coverage check, and finds its latest one."""

from abcboard_backend.jobs import JobService
from abcboard_backend.results import get_cache_key
from abcboard_core.analysis.coverage import (
    COVERAGE,
    CoverageOptions,
    CoverageRequest,
    estimate_coverage_cost,
)
from abcboard_core.analysis.derived import read_added_quantities
from abcboard_core.analysis.population import validate_model_index
from abcboard_core.analysis.reports import Coverage
from abcboard_core.errors import ConflictError, NotFoundError
from abcboard_core.job import Job
from abcboard_core.run import ENDED_STATUSES
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.files import write_text_atomically
from abcboard_core.store.run_directory import RunDirectory


class CoverageJob(Job[Coverage]):
    """A coverage check, with its result once it has finished."""

    outdated: bool = False
    """Whether the run has been resumed or extended since the check was started."""


class _StoredCheck(CoverageRequest):
    """`coverage.json` in the run's directory. Version 0.1.0 stored only the request."""

    job: str | None = None
    added_key: str = ""
    """Identifies the derived quantities that had been added to the run."""


def start_coverage(
    job_service: JobService,
    data_directory: DataDirectory,
    run_directory: RunDirectory,
    options: CoverageOptions,
) -> CoverageJob:
    """Submit a coverage check, and cancel the run's previous one if it is still running."""
    run = run_directory.read_run()
    validate_model_index(run, options.model)
    estimate_coverage_cost(run, options)
    request = CoverageRequest(run=run.id, **dict(options))
    previous_job = find_latest_coverage(job_service, run_directory)
    added_key = read_added_quantities(run_directory).model_dump_json(exclude_defaults=True)
    job = job_service.submit_job(COVERAGE, request, get_cache_key(run) + added_key)
    stored = _StoredCheck(job=job.id, added_key=added_key, **dict(request))
    write_text_atomically(run_directory.path / "coverage.json", stored.model_dump_json())
    if previous_job and previous_job.id != job.id:
        data_directory.get_job_directory(previous_job.id).cancel_task()
    return CoverageJob(**dict(job))


def find_latest_coverage(
    job_service: JobService, run_directory: RunDirectory
) -> CoverageJob | None:
    """Find the last coverage check; None if there was none, or if its result has expired."""
    try:
        content = (run_directory.path / "coverage.json").read_bytes()
        stored, run = _StoredCheck.model_validate_json(content), run_directory.read_run()
        request = CoverageRequest(**stored.model_dump(exclude={"job", "added_key"}))
        current_id = job_service.get_job_id(
            COVERAGE, request, get_cache_key(run) + stored.added_key
        )
        job = job_service.get_job(COVERAGE, stored.job or current_id)
    except (FileNotFoundError, ValueError, ConflictError, NotFoundError):
        return None
    is_outdated = job.id != current_id or run.status not in ENDED_STATUSES
    return CoverageJob(outdated=is_outdated, **dict(job))
