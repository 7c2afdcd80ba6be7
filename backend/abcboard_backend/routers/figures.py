"""Routes for Plotly figures as JSON, and for self-contained HTML reports."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import HTMLResponse

from abcboard_backend.dependencies import (
    DataDirectoryDep,
    JobServiceDep,
    RunDep,
    RunDirectoryDep,
    RunIndexDep,
)
from abcboard_backend.downloads import get_download_route_options, make_download_response
from abcboard_backend.views.comparison import (
    ComparisonView,
    ComparisonViewOptions,
    list_readable_runs,
)
from abcboard_backend.views.run import RunView, RunViewOptions
from abcboard_core.figure_names import ComparisonFigure, RunFigure, VectorFormat
from abcboard_frontend.figures.layout import Figure

router = APIRouter(tags=["figures and reports"])

_MEDIA_TYPES = {"pdf": "application/pdf", "svg": "image/svg+xml"}
_VECTOR_ROUTE_OPTIONS = get_download_route_options(*_MEDIA_TYPES.values())

RunOptionsQuery = Annotated[RunViewOptions, Query()]
ComparisonOptionsQuery = Annotated[ComparisonViewOptions, Query()]


async def _get_run_view(
    run: RunDep,
    run_directory: RunDirectoryDep,
    job_service: JobServiceDep,
    options: RunOptionsQuery,
) -> RunView:
    return RunView(run, run_directory, job_service, options)


def get_comparison_view(
    data_directory: DataDirectoryDep,
    run_index: RunIndexDep,
    job_service: JobServiceDep,
    options: ComparisonOptionsQuery,
) -> ComparisonView:
    return ComparisonView(
        list_readable_runs(run_index, options.run_ids), data_directory, job_service, options
    )


RunViewDep = Annotated[RunView, Depends(_get_run_view)]
ComparisonViewDep = Annotated[ComparisonView, Depends(get_comparison_view)]


# These two precede the routes of the JSON figures, whose {name} would match the suffix too.
@router.get("/runs/{run_id}/figures/{name}.{file_format}", **_VECTOR_ROUTE_OPTIONS)
async def download_run_figure(
    name: RunFigure, file_format: VectorFormat, view: RunViewDep
) -> Response:
    """Download a figure of the run page as PDF or SVG. A `width` of 96 pixels is one inch."""
    return _make_vector_response(await view.render_vector(name, file_format), name, file_format)


@router.get("/figures/{name}.{file_format}", **_VECTOR_ROUTE_OPTIONS)
async def download_comparison_figure(
    name: ComparisonFigure, file_format: VectorFormat, view: ComparisonViewDep
) -> Response:
    """Download a figure of the comparison page as PDF or SVG."""
    return _make_vector_response(await view.render_vector(name, file_format), name, file_format)


@router.get("/runs/{run_id}/figures/{name}")
async def get_run_figure(name: RunFigure, view: RunViewDep) -> Figure:
    """Get a Plotly figure of the run page."""
    return await view.build_figure(name)


@router.get("/figures/{name}")
async def get_comparison_figure(name: ComparisonFigure, view: ComparisonViewDep) -> Figure:
    """Get a Plotly figure of the comparison page."""
    return await view.build_figure(name)


@router.get("/runs/{run_id}/report", response_class=HTMLResponse)
async def download_run_report(view: RunViewDep) -> HTMLResponse:
    """Download the run page as a self-contained HTML file."""
    return _make_attachment_response(await view.render_report(), f"{view.run.id}.html")


@router.get("/report", response_class=HTMLResponse)
async def download_comparison_report(view: ComparisonViewDep) -> HTMLResponse:
    """Download the comparison page as a self-contained HTML file."""
    return _make_attachment_response(await view.render_report(), "comparison.html")


def _make_vector_response(content: bytes, name: str, file_format: VectorFormat) -> Response:
    return make_download_response(
        lambda path: path.write_bytes(content), f"{name}.{file_format}", _MEDIA_TYPES[file_format]
    )


def _make_attachment_response(html: str, filename: str) -> HTMLResponse:
    return HTMLResponse(html, headers={"Content-Disposition": f'attachment; filename="{filename}"'})
