"""Routes for the tables and the methods paragraph of a publication."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response

from abcboard_backend.downloads import get_download_route_options, make_download_response
from abcboard_backend.omissions import warn_of_missing_derived
from abcboard_backend.routers.figures import ComparisonViewDep, RunViewDep
from abcboard_core.analysis.methods import Methods
from abcboard_core.analysis.population import Population
from abcboard_core.run import Run
from abcboard_core.transfer.csv_tables import write_predictions, write_summaries
from abcboard_frontend.latex_table import format_latex_table

router = APIRouter(tags=["figures and reports"])

TableFormat = Literal["csv", "tex"]

_TABLE_ROUTE_OPTIONS = get_download_route_options("text/csv", "text/plain")


@router.get("/runs/{run_id}/summary.{file_format}", **_TABLE_ROUTE_OPTIONS)
async def download_run_summary(file_format: TableFormat, view: RunViewDep) -> Response:
    """Download the summary of each parameter and derived quantity, as CSV or LaTeX."""
    population = await view.load_population(view.options.adjusted or False)
    return _make_table_response([(view.run, "", population)], f"{view.run.id}-summary", file_format)


@router.get("/summary.{file_format}", **_TABLE_ROUTE_OPTIONS)
async def download_combined_summary(file_format: TableFormat, view: ComparisonViewDep) -> Response:
    """Download one table with the summaries of the runs that have a posterior."""
    posteriors = [(each.run, each.label, p) for each, p in await view.load_populations()]
    return _make_table_response(posteriors, "summary", file_format)


@router.get("/runs/{run_id}/predictions.csv", **get_download_route_options("text/csv"))
async def download_predictions(view: RunViewDep) -> Response:
    """Download the bands of the run's scenarios, or of those in `scenarios`."""
    predictions = await view.load_predictions()
    return make_download_response(
        lambda path: write_predictions(predictions, path),
        f"{view.run.id}-predictions.csv",
        "text/csv",
    )


@router.get("/runs/{run_id}/methods")
async def get_methods(view: RunViewDep) -> Methods:
    """Get a methods paragraph with the run's settings, and BibTeX for what it cites."""
    return await view.write_methods()


@router.get("/runs/{run_id}/methods.{file_format}", **get_download_route_options("text/plain"))
async def download_methods(file_format: Literal["txt", "tex", "bib"], view: RunViewDep) -> Response:
    """Download the paragraph as text or LaTeX, or its BibTeX."""
    methods = await view.write_methods()
    text = {"txt": methods.text, "tex": methods.latex, "bib": methods.bibtex}[file_format]
    return make_download_response(
        lambda path: path.write_text(text.rstrip() + "\n", encoding="utf-8"),
        f"{view.run.id}-methods.{file_format}",
        "text/plain",
    )


def _make_table_response(
    posteriors: list[tuple[Run, str, Population]], name: str, file_format: TableFormat
) -> Response:
    def write_table(path: Path) -> None:
        if file_format == "csv":
            write_summaries([(run, population) for run, _, population in posteriors], path)
        else:
            table = format_latex_table([(label, population) for _, label, population in posteriors])
            path.write_text(table, encoding="utf-8")

    response = make_download_response(
        write_table, f"{name}.{file_format}", "text/csv" if file_format == "csv" else "text/plain"
    )
    warn_of_missing_derived(response, [population for _, _, population in posteriors])
    return response
