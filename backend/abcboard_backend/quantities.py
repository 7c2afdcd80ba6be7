"""Populations with their derived quantities, and predictions from them."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from abcboard_backend import results
from abcboard_backend.jobs import JobService
from abcboard_core.adjusted import ADJUST, AdjustRequest
from abcboard_core.analysis.derived import (
    DERIVED,
    DERIVED_FILE,
    AddedQuantities,
    DerivedRequest,
    DerivedResult,
    add_derived,
    build_params,
    may_define_derived,
    read_added_quantities,
    validate_expressions,
)
from abcboard_core.analysis.population import (
    Population,
    StoredGeneration,
    find_generation,
    list_model_generations,
    list_stored_generations,
)
from abcboard_core.analysis.predictions import (
    PREDICTION,
    Prediction,
    PredictionRequest,
    Scenario,
    apply_design,
    compute_overrides,
)
from abcboard_core.analysis.predictive import read_observed_data
from abcboard_core.analysis.summary import (
    Band,
    Intervals,
    compute_band_quantiles,
    compute_stored_intervals,
)
from abcboard_core.errors import ConflictError, InputError
from abcboard_core.run import Run
from abcboard_core.store.files import write_text_atomically
from abcboard_core.store.run_directory import RunDirectory


class RunQuantities:
    """Computes a run's derived quantities and predictions, on a worker where they need code."""

    def __init__(self, job_service: JobService, run_directory: RunDirectory, run: Run) -> None:
        self._job_service = job_service
        self._run_directory = run_directory
        self._run = run

    async def get_population(
        self, t: int | None = None, model: int = 0, adjusted: bool = False
    ) -> Population:
        """Load a generation. If derived() cannot run, `derived_error` has the reason."""
        population = await results.get_population(
            self._job_service, self._run_directory, t, model, adjusted
        )
        added, error_text = read_added_quantities(self._run_directory), None
        try:
            if await self._needs_worker(added, model):
                return await self._call_functions(population, added)
        except ConflictError as error:
            error_text = str(error)
        if added.expressions:
            arguments = (population, self._run.spec, added.expressions)
            population = await asyncio.to_thread(add_derived, *arguments)
        return replace(population, derived_error=error_text)

    async def get_intervals(self, model: int) -> Intervals:
        """Compute the intervals of every generation. `get_population` reports any failure."""
        generations = list_stored_generations(self._run_directory, self._run, model)
        intervals = await asyncio.to_thread(compute_stored_intervals, generations)
        added = read_added_quantities(self._run_directory)
        quantiles = None
        if generations and await self._needs_worker(added, model):
            request = DerivedRequest(
                run=self._run.id,
                model=model,
                generations=intervals.t,
                added=added,
                quantiles_only=True,
            )
            try:
                quantiles = (await self._run_derived_job(request)).values
            except ConflictError:
                quantiles = None
        if quantiles is None:
            quantiles = await asyncio.to_thread(self._compute_quantiles, generations, added)
        for name in quantiles[-1] if quantiles else ():
            if all(name in by_name for by_name in quantiles):
                rows = np.array([by_name[name] for by_name in quantiles], dtype=float)
                intervals.parameters[name] = Band.from_quantiles(rows.T)
        return intervals

    async def store_added(self, added: AddedQuantities) -> None:
        """Validate `added` on the last generation of each model, and then store it."""
        run, names = self._run, []
        if added.source and run.spec is None:
            raise InputError("an imported history executes no code. Give expressions.", "source")
        last_t = find_generation(run).t
        for model in range(len(run.model_names)):
            if last_t not in list_model_generations(run, model):
                continue
            population = await results.get_population(
                self._job_service, self._run_directory, last_t, model
            )
            try:
                if await self._needs_worker(added, model):
                    functions_only = added.model_copy(update={"expressions": {}})
                    population = await self._call_functions(population, functions_only)
            except ConflictError:
                if added.source:
                    raise
            names.append([*build_params(population, run.spec), *population.derived])
        validate_expressions(added.expressions, names)
        write_text_atomically(self._run_directory.path / DERIVED_FILE, added.model_dump_json())

    async def get_prediction(
        self, scenario: Scenario, t: int | None = None, model: int = 0, adjusted: bool = False
    ) -> Prediction:
        if (spec := self._run.spec) is None:
            raise ConflictError("An imported history has no model to simulate with.")
        population = await results.get_population(
            self._job_service, self._run_directory, t, model, adjusted
        )

        def validate_scenario() -> None:  # The worker does the same, but cannot name the field.
            apply_design(read_observed_data(self._run_directory), scenario.design)
            compute_overrides(population, spec, scenario.parameters)

        await asyncio.to_thread(validate_scenario)
        request = PredictionRequest(
            run=self._run.id,
            t=population.t,
            model=model,
            adjustment_job=self._get_adjustment_job_id(population),
            scenario=scenario.model_copy(update={"name": ""}),
        )
        cache_key = self._get_generation_version(population.t)
        return await self._job_service.wait_for_result(PREDICTION, request, cache_key)

    async def _needs_worker(self, added: AddedQuantities, model: int) -> bool:
        return bool(added.source) or await asyncio.to_thread(
            may_define_derived, self._run_directory, model
        )

    async def _call_functions(self, population: Population, added: AddedQuantities) -> Population:
        result = await self._run_derived_job(
            DerivedRequest(
                run=self._run.id,
                model=population.model,
                generations=[population.t],
                added=added,
                adjustment_job=self._get_adjustment_job_id(population),
            )
        )
        derived = {name: np.array(values, dtype=float) for name, values in result.values[0].items()}
        return replace(population, derived=derived, true_values=result.true_values)

    async def _run_derived_job(self, request: DerivedRequest) -> DerivedResult:
        cache_key = self._get_generation_version(request.generations[-1])
        return await self._job_service.wait_for_result(DERIVED, request, cache_key)

    def _compute_quantiles(
        self, generations: Sequence[StoredGeneration], added: AddedQuantities
    ) -> list[dict[str, list[float | None]]]:
        populations = (
            add_derived(generation.load_population(), self._run.spec, added.expressions)
            for generation in (generations if added.expressions else ())
        )
        return [
            {n: q.tolist() for n, q in compute_band_quantiles(each, [*each.derived]).items()}
            for each in populations
        ]

    def _get_generation_version(self, t: int) -> str:
        """Extending a run can replace its last generation, so `t` alone is no cache key."""
        return find_generation(self._run_directory.read_run(), t).model_dump_json()

    def _get_adjustment_job_id(self, population: Population) -> str | None:
        if not population.adjusted:
            return None
        request = AdjustRequest(run=self._run.id, t=population.t, model=population.model)
        return self._job_service.get_job_id(
            ADJUST, request, self._get_generation_version(population.t)
        )
