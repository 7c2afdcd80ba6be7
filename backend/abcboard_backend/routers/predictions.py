"""Routes for the derived quantities that are added to a run, and for predictions."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Field

from abcboard_backend.dependencies import QuantitiesDep, RunDep, RunDirectoryDep
from abcboard_core.analysis.derived import AddedQuantities, read_added_quantities
from abcboard_core.analysis.predictions import (
    SCENARIOS_ADAPTER,
    SCENARIOS_FILE,
    Prediction,
    Scenario,
    Scenarios,
    read_scenarios,
)
from abcboard_core.analysis.scoreboard import get_most_probable_model
from abcboard_core.store.files import write_text_atomically

router = APIRouter(prefix="/runs/{run_id}", tags=["results"])


class PredictionSpec(Scenario):
    """A scenario, and the posterior to simulate from."""

    t: int | None = Field(None, ge=0)
    """The generation; by default the last."""
    model: int | None = Field(None, ge=0)
    """In a model choice, the candidate's index; by default the most probable candidate."""
    adjusted: bool = False


@router.get("/derived")
def get_added_quantities(run_directory: RunDirectoryDep) -> AddedQuantities:
    """Get the definitions that were added. The values are in `/posterior`."""
    return read_added_quantities(run_directory)


@router.put("/derived")
async def replace_added_quantities(
    added: AddedQuantities, quantities: QuantitiesDep
) -> AddedQuantities:
    """Replace the added definitions. Those of the model's own derived() stay."""
    await quantities.store_added(added)
    return added


@router.post("/predictions")
async def predict_outputs(
    spec: PredictionSpec, run: RunDep, quantities: QuantitiesDep
) -> Prediction:
    """Simulate from the posterior. All scenarios of a run share their random numbers."""
    scenario = Scenario(**{field: getattr(spec, field) for field in Scenario.model_fields})
    model = get_most_probable_model(run) if spec.model is None else spec.model
    return await quantities.get_prediction(scenario, spec.t, model, spec.adjusted)


@router.get("/scenarios")
def get_scenarios(run_directory: RunDirectoryDep) -> list[Scenario]:
    """Get the scenarios that the run's page and report show."""
    return read_scenarios(run_directory)


@router.put("/scenarios")
def replace_scenarios(
    scenarios: Annotated[Scenarios, Body()], run_directory: RunDirectoryDep
) -> list[Scenario]:
    """Replace the scenarios that the run's page and report show."""
    content = SCENARIOS_ADAPTER.dump_json(scenarios).decode()
    write_text_atomically(run_directory.path / SCENARIOS_FILE, content)
    return scenarios
