"""Routes for a run's particles as JSON, CSV or a pyABC history, and for its simulations."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from abcboard_backend.dependencies import QuantitiesDep, RunDirectoryDep
from abcboard_backend.downloads import get_download_route_options, make_download_response
from abcboard_backend.omissions import warn_of_missing_derived
from abcboard_core.analysis.population import Population
from abcboard_core.analysis.summary import Posterior, build_posterior_response
from abcboard_core.errors import ConflictError
from abcboard_core.simulations.download import write_simulations
from abcboard_core.simulations.rounds import list_rounds
from abcboard_core.transfer.csv_tables import write_particles
from abcboard_core.transfer.history_download import write_pyabc_history

router = APIRouter(prefix="/runs/{run_id}", tags=["results"])

GenerationQuery = Annotated[
    int | None, Query(ge=0, description="The generation; by default the last.")
]
ModelQuery = Annotated[int, Query(ge=0, description="In a model choice, the candidate's index.")]

_SQLITE_MEDIA_TYPE = "application/vnd.sqlite3"
_NPZ_MEDIA_TYPE = "application/octet-stream"


async def _get_population(
    quantities: QuantitiesDep,
    t: GenerationQuery = None,
    model: ModelQuery = 0,
    adjusted: Annotated[bool, Query(description="After regression adjustment.")] = False,
) -> Population:
    return await quantities.get_population(t, model, adjusted)


PopulationDep = Annotated[Population, Depends(_get_population)]


@router.get("/posterior")
def get_posterior(population: PopulationDep) -> Posterior:
    """Get the weighted particles of a generation, with their derived quantities and summary.

    A 409 gives the reason if there are no particles or the adjustment is not applicable.
    """
    return build_posterior_response(population)


@router.get("/particles.csv", **get_download_route_options("text/csv"))
def download_particles(run_directory: RunDirectoryDep, population: PopulationDep) -> Response:
    """Download one row per particle: its parameters, derived quantities, weight and distance."""
    suffix = (
        f"-model{population.model}" * (population.model > 0) + "-adjusted" * population.adjusted
    )
    filename = f"{run_directory.id}-t{population.t}{suffix}.csv"
    response = make_download_response(
        lambda path: write_particles(population, path), filename, "text/csv"
    )
    warn_of_missing_derived(response, [population])
    return response


@router.get("/history", **get_download_route_options(_SQLITE_MEDIA_TYPE))
def download_history(run_directory: RunDirectoryDep) -> Response:
    """Download a file for `pyabc.History`. It is consistent even while the run is active."""
    if not run_directory.history.exists():
        raise ConflictError("The run has no history, because it has not started to fit.")
    return make_download_response(
        lambda path: write_pyabc_history(run_directory, path),
        f"{run_directory.id}.db",
        _SQLITE_MEDIA_TYPE,
    )


@router.get("/simulations", **get_download_route_options(_NPZ_MEDIA_TYPE))
def download_simulations(run_directory: RunDirectoryDep) -> Response:
    """Download the stored simulations, reused ones included, as a file for `numpy.load`."""
    reused_rounds = list_rounds(run_directory.reused)
    if not (rounds := reused_rounds + list_rounds(run_directory.simulations)):
        raise ConflictError("The run has no stored simulations.")
    return make_download_response(
        lambda path: write_simulations(rounds, len(reused_rounds), path),
        f"{run_directory.id}.npz",
        _NPZ_MEDIA_TYPE,
    )
