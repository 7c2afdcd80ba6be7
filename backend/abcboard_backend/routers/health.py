"""The health check, which is the only API route without authentication."""

from fastapi import APIRouter

from abcboard_backend.dependencies import DataDirectoryDep
from abcboard_backend.errors import Refusal
from abcboard_core.api_model import ApiModel
from abcboard_core.workers import list_live_workers

router = APIRouter(tags=["server"])


class Health(ApiModel):
    workers: int
    """The number of workers that are ready for tasks."""


# Naming the model here registers the error schema that all routes reference.
@router.get("/health", responses={400: {"model": Refusal, "description": "Disallowed Host"}})
def health(data_directory: DataDirectoryDep) -> Health:
    """Check that the server responds, and count its ready workers."""
    return Health(workers=sum(worker.ready for worker in list_live_workers(data_directory.workers)))
