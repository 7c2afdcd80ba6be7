"""The figures and panels of one run."""

from asyncio import gather, to_thread
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, get_args

from pydantic import Field, ValidationError

from abcboard_backend import results
from abcboard_backend.coverage_checks import find_latest_coverage
from abcboard_backend.jobs import JobService
from abcboard_backend.quantities import RunQuantities
from abcboard_backend.views.view import Context, View, ViewOptions
from abcboard_core.analysis.coverage import CoverageOptions, estimate_coverage_cost
from abcboard_core.analysis.derived import read_added_quantities
from abcboard_core.analysis.failures import read_failures
from abcboard_core.analysis.methods import Methods, MethodsInputs, write_methods
from abcboard_core.analysis.population import (
    Population,
    find_generation,
    list_model_generations,
    load_population,
    validate_model_index,
)
from abcboard_core.analysis.predictions import (
    SCENARIOS_ADAPTER,
    Prediction,
    Scenario,
    read_scenarios,
)
from abcboard_core.analysis.predictive import read_observed_data
from abcboard_core.analysis.reports import Coverage
from abcboard_core.analysis.scoreboard import get_most_probable_model
from abcboard_core.analysis.summary import summarize_population
from abcboard_core.errors import ConflictError, InputError
from abcboard_core.figure_names import RunFigure
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.store.inputs import read_model_metadata
from abcboard_core.store.run_directory import RunDirectory
from abcboard_frontend.figures import checks, joint, marginals, progress
from abcboard_frontend.figures.failures import plot_failures
from abcboard_frontend.figures.layout import Figure
from abcboard_frontend.figures.predictions import plot_predictions
from abcboard_frontend.formats import disambiguate_names
from abcboard_frontend.run_styles import assign_run_styles

RunPanel = Literal[
    "status",
    "findings",
    "probabilities",
    "summary",
    "adjustment",
    "scenarios",
    "coverage",
    "methods",
    "failures",
    "spec",
    "source",
    "log",
]

_MAX_LOG_CHARACTERS = 50_000


class RunViewOptions(ViewOptions):
    t: int | None = Field(None, ge=0)
    """The generation; by default the last."""
    model: int | None = Field(None, ge=0)
    """In a model choice, the candidate's index; by default the most probable candidate."""
    adjusted: bool | None = None
    """Use the regression-adjusted posterior. By default only a report has it, where it applies."""
    scenarios: str | None = Field(None, max_length=50_000)
    """A JSON list of scenarios for the predictions, in place of those that the run stores."""
    source: Literal["accepted", "fresh"] = "accepted"
    """The simulations of the `predictive` figure."""
    datasets: int = Field(100, ge=10, le=2000)
    """The number of datasets in the coverage check whose cost is estimated."""


def list_parameter_names(run_directory: RunDirectory, run: Run, model: int) -> list[str]:
    if run.spec and (run.spec.scheme != "pyabc" or run.spec.model_priors[model]):
        return list(select_free_priors(run.spec.model_priors[model]))
    generations = list_model_generations(run, model) if run.generations else []
    return (
        list(load_population(run_directory, generations[-1], model, run).names)
        if generations
        else []
    )


@dataclass
class RunView(View[RunFigure, RunPanel]):
    run: Run
    run_directory: RunDirectory
    job_service: JobService
    options: RunViewOptions

    @property
    def model(self) -> int:
        if self.options.model is None or self.run.damaged:
            return get_most_probable_model(self.run)
        validate_model_index(self.run, self.options.model)
        return self.options.model

    def get_page_context(self) -> Context:
        run = self.run
        names = list_parameter_names(self.run_directory, run, self.model)
        return {
            "run": run,
            "runs": [run],
            "title": run.name,
            "names": names,
        } | self._get_selection()

    async def render_report(self) -> str:
        """Render the report, including the adjusted posterior and coverage check if available."""
        find_generation(self.run, self.options.t)
        figures = list(get_args(RunFigure))
        panels = [name for name in get_args(RunPanel) if name not in ("coverage", "log")]
        if await to_thread(self._find_coverage_result):
            panels.append("coverage")
        else:
            figures.remove("coverage")
        if not self.run.failure_counts:
            figures.remove("failures")
        if not await to_thread(self._list_scenarios):
            figures.remove("predictions")
            panels.remove("scenarios")
        adjusted = self.options.adjusted is not False and not await self._get_adjustment_error()
        view = replace(self, options=self.options.model_copy(update={"adjusted": adjusted}))
        return await view._render_report("parts/run.html", figures, panels)

    async def _build_figure(self, name: RunFigure, width: int) -> Figure:
        run, options = self.run, self.options
        match name:
            case "marginals":
                return await to_thread(marginals.plot_marginals, await self._load_layers(), width)
            case "pair":
                layers = await self._load_layers()
                return await to_thread(joint.plot_pair, layers, options.x, options.y, width)
            case "corner":
                return await to_thread(joint.plot_corner, await self.load_population(), width)
            case "intervals":
                intervals = await self._quantities.get_intervals(self.model)
                if not intervals.t:
                    raise ConflictError("There is no posterior to show.")
                last = await self._quantities.get_population(intervals.t[-1], self.model)
                return await to_thread(marginals.plot_credible_intervals, intervals, last, width)
            case "predictions":
                predictions = await self.load_predictions()
                data = await to_thread(read_observed_data, self.run_directory)
                return await to_thread(plot_predictions, predictions, data, width)
            case "epsilon":
                return progress.plot_thresholds(assign_run_styles([run]), options.clock, width)
            case "efficiency":
                return progress.plot_efficiency(run, width)
            case "failures":
                failures = await to_thread(read_failures, self.run_directory, run, self.model)
                priors = run.spec.model_priors[self.model] if run.spec else {}
                return plot_failures(failures, priors, width)
            case "walltime":
                return progress.plot_time_breakdown(run)
            case "model_probabilities":
                return progress.plot_model_probabilities(run, width)
            case "predictive":
                check = await results.get_predictive_check(
                    self.job_service, self.run_directory, options.source, options.t, self.model
                )
                return checks.plot_predictive(check, width)
            case "coverage":
                if coverage := await to_thread(self._find_coverage_result):
                    return checks.plot_coverage(coverage, width)
                raise ConflictError("No coverage check of the run has finished.")

    async def _get_panel_context(self, name: RunPanel) -> Context:
        run, run_directory = self.run, self.run_directory
        match name:
            case "status":
                return {"run": run} | self._get_selection()
            case "probabilities":
                generation = find_generation(run, self.options.t)
                return {"run": run, "model": self.model, "generation": generation}
            case "scenarios":
                return {
                    "run": run,
                    "outcomes": await self._load_scenario_outcomes(),
                } | self._get_selection()
            case "methods":
                methods = await self.write_methods() if run.spec else None
                return {"run": run, "methods": methods} | self._get_selection()
            case "findings":
                check_results = await results.get_checks(
                    self.job_service, run_directory, run, self.model
                )
                return {"run": run, "checks": check_results}
            case "summary":
                populations = [layer.population for layer in await self._load_layers()]
                raw, *adjusted = await to_thread(
                    lambda: [summarize_population(population) for population in populations]
                )
                added = await to_thread(read_added_quantities, run_directory)
                return {
                    "raw": raw,
                    "adjusted": next(iter(adjusted), None),
                    "population": populations[0],
                    "expressions": added.expressions,
                }
            case "adjustment":
                t = find_generation(run, self.options.t).t
                return {"t": t, "withheld": await self._get_adjustment_error()}
            case "coverage":
                job = await to_thread(find_latest_coverage, self.job_service, run_directory)
                options = CoverageOptions(datasets=self.options.datasets)
                is_extending = job and run.status not in ENDED_STATUSES
                cost = None if is_extending else estimate_coverage_cost(run, options)
                return {"run": run, "model": self.model, "cost": cost, "job": job}
            case "spec":
                if run.spec is None:
                    raise ConflictError("An imported pyABC history has no spec.")
                return {"run": run, "versions": await to_thread(run_directory.read_versions)}
            case "failures":
                failures = await to_thread(read_failures, run_directory, run, self.model)
                return {"run": run, "failures": failures}
            case "source":
                models = await to_thread(run_directory.read_model_snapshots)
                return {"models": models, "added": read_added_quantities(run_directory)}
            case "log":
                return {
                    "run": run,
                    "log": (await to_thread(run_directory.read_log))[-_MAX_LOG_CHARACTERS:],
                }

    async def load_population(self, adjusted: bool = False) -> Population:
        return await self._quantities.get_population(self.options.t, self.model, adjusted)

    async def load_predictions(self) -> list[tuple[str, Prediction]]:
        """Return each scenario's unique label and its prediction."""
        if not (scenarios := await to_thread(self._list_scenarios)):
            raise ConflictError("The run has no scenarios. Add one, or give them as `scenarios`.")
        labels = disambiguate_names([scenario.label for scenario in scenarios])
        return list(zip(labels, await gather(*map(self._predict, scenarios)), strict=True))

    async def write_methods(self) -> Methods:
        run, run_directory, data = self.run, self.run_directory, None
        population = await self.load_population(self.options.adjusted or False)
        with suppress(ConflictError):
            data = await to_thread(read_observed_data, run_directory)
        expressions = read_added_quantities(run_directory).expressions
        indices = range(len(run.spec.model_priors) if run.spec else 0)
        inputs = MethodsInputs(
            data,
            [read_model_metadata(run_directory.get_model_directory(index)) for index in indices],
            run_directory.read_versions(),
            population.t,
            population.adjusted,
            {name: text for name, text in expressions.items() if name in population.derived},
        )
        return write_methods(run, inputs)

    @property
    def _quantities(self) -> RunQuantities:
        return RunQuantities(self.job_service, self.run_directory, self.run)

    def _get_selection(self) -> Context:
        """Return the posterior that the page shows, for its labels and its download links."""
        return {"model": self.model, "t": self.options.t, "is_adjusted": self.options.adjusted}

    def _list_scenarios(self) -> list[Scenario]:
        if self.options.scenarios is None:
            return read_scenarios(self.run_directory)
        try:
            return SCENARIOS_ADAPTER.validate_json(self.options.scenarios)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, ["scenarios", *first["loc"]]))
            raise InputError(first["msg"], field=field) from None

    async def _predict(self, scenario: Scenario) -> Prediction:
        options = self.options
        try:
            return await self._quantities.get_prediction(
                scenario, options.t, self.model, options.adjusted or False
            )
        except InputError as error:
            if options.scenarios is not None:
                raise
            # A stored scenario may be one of another candidate.
            raise ConflictError(f"{scenario.label}: {error}") from None

    async def _load_scenario_outcomes(self) -> list[tuple[Scenario, list[str]]]:
        """Return each scenario with its warnings. The figure reports an error."""
        outcomes = []
        for scenario in await to_thread(self._list_scenarios):
            warnings = []
            with suppress(ConflictError):
                warnings = (await self._predict(scenario)).warnings
            outcomes.append((scenario, warnings))
        return outcomes

    async def _load_layers(self) -> list[marginals.Layer]:
        adjusted = await self.load_population(adjusted=True) if self.options.adjusted else None
        return marginals.make_posterior_layers(await self.load_population(), adjusted)

    async def _get_adjustment_error(self) -> str | None:
        """Return why the adjusted posterior is unavailable, or None if it is available."""
        try:
            await results.get_population(
                self.job_service, self.run_directory, self.options.t, self.model, adjusted=True
            )
        except ConflictError as error:
            return str(error)
        return None

    def _find_coverage_result(self) -> Coverage | None:
        job = find_latest_coverage(self.job_service, self.run_directory)
        return job.result if job else None
