"""Routes common to all job kinds. Results are served by each kind's own routes."""

from fastapi import APIRouter

from abcboard_backend.dependencies import DataDirectoryDep
from abcboard_core.job import JobState

router = APIRouter(tags=["jobs"])


@router.get("/jobs/{job_id}")
def get_job(job_id: str, data_directory: DataDirectoryDep) -> JobState:
    """Get the status and progress of a preflight, coverage check or other job."""
    return data_directory.get_job_directory(job_id).read_state()


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, data_directory: DataDirectoryDep) -> JobState:
    """Cancel a queued or running job."""
    job_directory = data_directory.get_job_directory(job_id)
    job_directory.cancel_task()
    return job_directory.read_state()
