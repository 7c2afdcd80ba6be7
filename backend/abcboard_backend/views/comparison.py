"""The figures and panels that compare several runs."""

from asyncio import gather, to_thread
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

from abcboard_backend import results
from abcboard_backend.jobs import JobService
from abcboard_backend.quantities import RunQuantities
from abcboard_backend.run_index import RunIndex
from abcboard_backend.views.run import list_parameter_names
from abcboard_backend.views.view import Context, View, ViewOptions
from abcboard_core.analysis.population import Population
from abcboard_core.analysis.reports import Scoreboard
from abcboard_core.analysis.scoreboard import get_most_probable_model
from abcboard_core.analysis.spec_diff import find_spec_differences
from abcboard_core.errors import ConflictError, NotFoundError
from abcboard_core.figure_names import ComparisonFigure
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.store.data_directory import DataDirectory
from abcboard_frontend.figures import checks, joint, marginals, progress
from abcboard_frontend.figures.forest import plot_forest
from abcboard_frontend.figures.layout import Figure
from abcboard_frontend.run_styles import StyledRun, assign_run_styles

ComparisonPanel = Literal["lineup", "omissions", "scoreboard", "doubts", "differences"]


class ComparisonViewOptions(ViewOptions):
    runs: str = ""
    """Comma-separated run ids."""
    reference: str | None = None
    """The id of the reference run for accuracy metrics."""
    draws: str | None = None
    """Alternatively, the id of a dataset of reference draws, with one column per parameter."""
    measure: checks.Accuracy | None = None
    """The metric of the `accuracy` figure; by default the most informative one available."""

    @property
    def run_ids(self) -> list[str]:
        return results.parse_run_ids(self.runs)


def list_readable_runs(run_index: RunIndex, run_ids: Sequence[str]) -> list[Run]:
    """List the runs of `run_ids`, skipping deleted and corrupt ones."""
    runs = []
    for run_id in run_ids:
        with suppress(NotFoundError):
            runs.append(run_index.get_run(run_id))
    if readable_runs := [run for run in runs if not run.damaged]:
        return readable_runs
    raise NotFoundError("None of these runs can be shown: they are deleted, damaged or unknown.")


@dataclass
class ComparisonView(View[ComparisonFigure, ComparisonPanel]):
    runs: list[Run]
    data_directory: DataDirectory
    job_service: JobService
    options: ComparisonViewOptions

    @property
    def styled_runs(self) -> list[StyledRun]:
        return assign_run_styles(self.runs)

    def get_page_context(self) -> Context:
        names = [
            name
            for run in self.runs
            for name in list_parameter_names(
                self.data_directory.get_run_directory(run.id), run, get_most_probable_model(run)
            )
        ]
        return {
            "title": self._get_title(),
            "entries": self.styled_runs,
            "runs": self.runs,
            "ids": ",".join(run.id for run in self.runs),
            "names": list(dict.fromkeys(names)),
            "has_many_datasets": len({run.data_digest for run in self.runs} - {None}) > 1,
            "left_out": len(self.options.run_ids) - len(self.runs),
        }

    async def render_report(self) -> str:
        figures, panels = get_args(ComparisonFigure), get_args(ComparisonPanel)
        return await self._render_report("parts/comparison.html", figures, panels)

    async def _build_figure(self, name: ComparisonFigure, width: int) -> Figure:
        options = self.options
        match name:
            case "marginals":
                return await to_thread(marginals.plot_marginals, await self._load_layers(), width)
            case "forest":
                pairs = await self.load_populations()
                layers = [marginals.Layer(population, each.style) for each, population in pairs]
                labels = [each.label for each, _ in pairs]
                return await to_thread(plot_forest, layers, labels, width)
            case "pair":
                layers = await self._load_layers()
                return await to_thread(joint.plot_pair, layers, options.x, options.y, width)
            case "epsilon":
                return progress.plot_thresholds(self.styled_runs, options.clock, width)
            case "walltime":
                return progress.plot_walltime(self.styled_runs, width)
            case "accuracy":
                metrics = await self._compute_metrics(curves=True)
                return checks.plot_accuracy(self.styled_runs, metrics, options.measure, width)

    async def _get_panel_context(self, name: ComparisonPanel) -> Context:
        styled_runs = self.styled_runs
        match name:
            case "lineup":
                return {"entries": styled_runs}
            case "scoreboard":
                metrics = await self._compute_metrics(curves=False)
                return {
                    "entries": styled_runs,
                    "board": metrics,
                    "reference": self.options.reference,
                }
            case "omissions":
                pairs = await self.load_populations()
                return {"errors": [(each, p.derived_error) for each, p in pairs if p.derived_error]}
            case "doubts":
                return await self._check_runs(styled_runs)
            case "differences":
                return {"entries": styled_runs, "differences": find_spec_differences(self.runs)}

    async def _check_runs(self, styled_runs: Sequence[StyledRun]) -> Context:
        ended_runs = [
            styled_run for styled_run in styled_runs if styled_run.run.status in ENDED_STATUSES
        ]
        check_results = await gather(
            *(
                results.get_checks(
                    self.job_service,
                    self.data_directory.get_run_directory(run.id),
                    run,
                    get_most_probable_model(run),
                )
                for run in (styled_run.run for styled_run in ended_runs)
            )
        )
        checked_runs = list(zip(ended_runs, check_results, strict=True))
        return {"checked_runs": checked_runs, "active_count": len(styled_runs) - len(ended_runs)}

    def _get_title(self) -> str:
        comparison_ids = {run.comparison for run in self.runs}
        if len(comparison_ids) == 1 and (comparison_id := comparison_ids.pop()):
            with suppress(NotFoundError, ConflictError):
                return self.data_directory.read_comparison(comparison_id).name
        return f"Comparison of {len(self.runs)} run{'s' * (len(self.runs) > 1)}"

    async def load_populations(self) -> list[tuple[StyledRun, Population]]:
        """Load the last generation of each run that has one, with its derived quantities."""

        async def load_last_population(run: Run) -> Population | None:
            run_directory = self.data_directory.get_run_directory(run.id)
            with suppress(ConflictError):
                quantities = RunQuantities(self.job_service, run_directory, run)
                return await quantities.get_population(None, get_most_probable_model(run))
            return None

        populations = await gather(*map(load_last_population, self.runs))
        pairs = [(each, p) for each, p in zip(self.styled_runs, populations, strict=True) if p]
        if not pairs:
            raise ConflictError("No run has finished a generation.")
        return pairs

    async def _load_layers(self) -> list[marginals.Layer]:
        pairs = await self.load_populations()
        return [marginals.Layer(population, each.style) for each, population in pairs]

    async def _compute_metrics(self, curves: bool) -> Scoreboard:
        data_directory, options = self.data_directory, self.options
        run_directories = [data_directory.get_run_directory(run.id) for run in self.runs]
        return await results.get_comparison_metrics(
            self.job_service,
            data_directory,
            run_directories,
            options.reference,
            options.draws,
            curves,
        )
