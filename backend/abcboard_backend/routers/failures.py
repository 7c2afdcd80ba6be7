"""The route for a run's failed simulations."""

from typing import Annotated

from fastapi import APIRouter, Query

from abcboard_backend.dependencies import RunDep, RunDirectoryDep
from abcboard_core.analysis.failures import Failures, read_failures
from abcboard_core.analysis.population import validate_model_index

router = APIRouter(prefix="/runs", tags=["runs"])


@router.get("/{run_id}/failures")
def get_failures(
    run: RunDep, run_directory: RunDirectoryDep, model: Annotated[int, Query(ge=0)] = 0
) -> Failures:
    """Count the failed simulations by status, with a traceback and a sample of their parameters."""
    validate_model_index(run, model)
    return read_failures(run_directory, run, model)
