"""Results that may require a worker job, shared by the API and the pages."""

import asyncio
from collections.abc import Sequence
from typing import Literal

import numpy as np

from abcboard_backend.jobs import JobService
from abcboard_core.adjusted import ADJUST, AdjustRequest
from abcboard_core.analysis import scoreboard as scoring
from abcboard_core.analysis.checks import run_checks
from abcboard_core.analysis.jobs import (
    FIT_CHECK,
    PREDICTIVE,
    REFERENCE,
    GenerationRequest,
    ReferenceRequest,
)
from abcboard_core.analysis.population import (
    Population,
    StoredGeneration,
    find_generation,
    list_model_generations,
    load_population,
    validate_model_index,
)
from abcboard_core.analysis.predictive import compute_accepted_predictive
from abcboard_core.analysis.reports import Checks, FitCheck, Predictive, Scoreboard
from abcboard_core.errors import ConflictError, InputError, NotFoundError
from abcboard_core.run import Run
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.run_directory import RunDirectory

MAX_COMPARED_RUNS = 1000
_CURVE_POINT_COUNT = 5


def parse_run_ids(runs: str) -> list[str]:
    """Parse comma-separated run ids, dropping duplicates."""
    run_ids = list(dict.fromkeys(filter(None, runs.split(","))))
    if not 0 < len(run_ids) <= MAX_COMPARED_RUNS:
        raise InputError(
            f"expected 1 to {MAX_COMPARED_RUNS:,} run ids, but got {len(run_ids):,}.", field="runs"
        )
    return run_ids


async def _get_stored_generation(
    run_directory: RunDirectory, t: int | None, model: int
) -> StoredGeneration:
    return StoredGeneration.from_run(
        run_directory, await asyncio.to_thread(run_directory.read_run), t, model
    )


def get_cache_key(run: Run) -> str:
    """Serialize the last generation.

    Extending a run can replace it, which invalidates job results.
    """
    return find_generation(run).model_dump_json()


async def get_population(
    job_service: JobService,
    run_directory: RunDirectory,
    t: int | None = None,
    model: int = 0,
    adjusted: bool = False,
) -> Population:
    """Load generation `t` of `model`, optionally with regression adjustment.

    Raises ConflictError if the generation has no particles or the adjustment is not applicable.
    """
    stored_generation = await _get_stored_generation(run_directory, t, model)
    raw_population = await asyncio.to_thread(stored_generation.load_population)
    if not adjusted:
        return raw_population
    request = AdjustRequest(run=run_directory.id, t=raw_population.t, model=model)
    adjustment = await job_service.wait_for_result(ADJUST, request, stored_generation.version)
    if adjustment.values is None:
        raise ConflictError(adjustment.reason)
    return raw_population.with_adjusted_values(np.array(adjustment.values))


async def get_predictive_check(
    job_service: JobService,
    run_directory: RunDirectory,
    source: Literal["accepted", "fresh"] = "accepted",
    t: int | None = None,
    model: int = 0,
) -> Predictive:
    stored_generation = await _get_stored_generation(run_directory, t, model)
    spec = stored_generation.spec
    # These schemes accept nothing, so the simulations are fresh, if the run may call the model.
    if source == "accepted" and spec and spec.scheme in ("neural", "importance"):
        if spec.stop.max_simulations == 0:
            raise ConflictError(
                f"The {spec.scheme} scheme accepts nothing, and this run has max_simulations = 0. "
                "Choose fresh simulations to call the model."
            )
    elif source == "accepted":
        return await asyncio.to_thread(compute_accepted_predictive, stored_generation)
    if spec is None:
        raise ConflictError("An imported history has no model to simulate with.")
    request = GenerationRequest(run=run_directory.id, t=stored_generation.t, model=model)
    return await job_service.wait_for_result(PREDICTIVE, request, stored_generation.version)


async def get_checks(
    job_service: JobService, run_directory: RunDirectory, run: Run, model: int = 0
) -> Checks:
    """Run all checks. Only a finished run's model is executed, for the fresh simulations."""
    validate_model_index(run, model)
    fresh_fit: FitCheck | str
    if run.spec is None:
        fresh_fit = "An imported history has no model to simulate with."
    elif run.status != "finished":
        fresh_fit = f"They need a finished run, but its status is {run.status!r}."
    elif run.spec.stop.max_simulations == 0:
        fresh_fit = "The run has max_simulations = 0, so its model is not called."
    else:
        try:
            stored_generation = StoredGeneration.from_run(run_directory, run, None, model)
            request = GenerationRequest(run=run.id, t=stored_generation.t, model=model)
            fresh_fit = await job_service.wait_for_result(
                FIT_CHECK, request, stored_generation.version
            )
        except ConflictError as error:
            fresh_fit = str(error)
    return await asyncio.to_thread(run_checks, run_directory, run, model, fresh_fit)


async def get_comparison_metrics(
    job_service: JobService,
    data_directory: DataDirectory,
    run_directories: Sequence[RunDirectory],
    reference: str | None = None,
    draws: str | None = None,
    curves: bool = True,
) -> Scoreboard:
    """Compute the runs' metrics, with distances to the run `reference` or to `draws` if given.

    `draws` is the id of a dataset with one column per parameter. If `curves` is false, the
    reference distance is computed only for each run's last generation.
    """
    if reference and draws:
        raise InputError("give a reference run or draws, not both.", field="reference")
    if not (reference or draws):
        return await asyncio.to_thread(scoring.compute_comparison_metrics, run_directories)
    try:
        reference_request, cache_key, reference_names = await asyncio.to_thread(
            _load_reference, data_directory, reference, draws
        )
    except (NotFoundError, ConflictError, ValueError, FileNotFoundError) as error:
        metrics = await asyncio.to_thread(scoring.compute_comparison_metrics, run_directories)
        cause = "has been deleted" if isinstance(error, NotFoundError) else "has no posterior"
        subject = "reference run" if reference else "data set of reference draws"
        metrics.warnings.append(f"The {subject} {cause}, so there is no reference.")
        return metrics
    runs = await asyncio.to_thread(
        lambda: [directory.read_run() for directory in run_directories if directory.id != reference]
    )
    distances: dict[str, dict[int, float]] = {run.id: {} for run in runs}
    mismatches: dict[str, None] = {}

    async def compute_distances(run: Run, generations: list[int]) -> None:
        model = scoring.get_most_probable_model(run)
        request = ReferenceRequest(
            run=run.id,
            model=model,
            generations=generations,
            reference=reference_request,
            draws=draws,
        )
        result = await job_service.wait_for_result(
            REFERENCE, request, cache_key + get_cache_key(run)
        )
        distances[run.id] |= result.distances
        if result.missing:
            run_directory = data_directory.get_run_directory(run.id)
            population = await get_population(job_service, run_directory, generations[-1], model)
            message = (
                f"A run with the parameters {_join_names(population.names)} has no distance to the "
                f"reference, which has the columns {_join_names(reference_names)}: only one side "
                f"has {_join_names(result.missing)}."
            )
            mismatches[message + " Name the columns as the parameters." * bool(draws)] = None

    # Submit the last generations first, so that a request without curves does not wait for the
    # earlier ones.
    selected = [(run, _select_curve_generations(run)) for run in runs if run.generations]
    await asyncio.gather(
        *(compute_distances(run, generations[-1:]) for run, generations in selected)
    )
    await asyncio.gather(
        *(
            compute_distances(run, generations[:-1])
            for run, generations in selected
            if curves and generations[:-1]
        )
    )
    metrics = await asyncio.to_thread(
        scoring.compute_comparison_metrics, run_directories, distances
    )
    metrics.warnings += sorted(mismatches)
    return metrics


def _load_reference(
    data_directory: DataDirectory, reference: str | None, draws: str | None
) -> tuple[GenerationRequest | None, str, list[str]]:
    """Return the reference run's generation and cache key, and the reference's column names."""
    if not reference:
        return None, "", DatasetStore(data_directory.path).get_metadata(draws or "").columns
    run_directory = data_directory.get_run_directory(reference)
    run = run_directory.read_run()
    population = load_population(run_directory, None, scoring.get_most_probable_model(run), run)
    request = GenerationRequest(run=run.id, t=population.t, model=population.model)
    return request, get_cache_key(run), population.names


def _join_names(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + f" and {len(names) - 20} more" * (len(names) > 20)


def _select_curve_generations(run: Run) -> list[int]:
    """Select evenly spaced generations, including the last. Each costs an exact transport solve."""
    generations = list_model_generations(run, scoring.get_most_probable_model(run))
    indices = np.unique(
        np.linspace(0, len(generations) - 1, _CURVE_POINT_COUNT).round().astype(int)
    )
    return [generations[generation_index] for generation_index in indices]
