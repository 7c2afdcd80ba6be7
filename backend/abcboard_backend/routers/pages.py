"""Routes for the HTML pages, and for the panels that they reload."""

from contextlib import suppress
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse

from abcboard_backend.dependencies import DataDirectoryDep, JobServiceDep, RunDep, RunIndexDep
from abcboard_backend.rendering import render_page
from abcboard_backend.routers.figures import (
    ComparisonOptionsQuery,
    ComparisonViewDep,
    RunOptionsQuery,
    get_comparison_view,
)
from abcboard_backend.routers.recipes import SnippetsDep
from abcboard_backend.routers.workers import Workers, list_workers
from abcboard_backend.run_index import RunQuery
from abcboard_backend.views.comparison import ComparisonPanel
from abcboard_backend.views.run import RunPanel, RunView
from abcboard_backend.views.view import Context
from abcboard_core.errors import NotFoundError
from abcboard_core.run import Status
from abcboard_frontend.launch import build_form_setup

router = APIRouter()

_MAX_DISPLAYED_QUEUE_LENGTH = 100


def _get_run_list_context(query: Annotated[RunQuery, Query()], run_index: RunIndexDep) -> Context:
    found = run_index.search_runs(query)
    if query.offset and not found.runs:  # Deleting runs has emptied this page.
        last_offset = max(found.total - 1, 0) // query.limit * query.limit
        query = query.model_copy(update={"offset": last_offset})
        found = run_index.search_runs(query)
    return {
        "query": query,
        "found": found,
        "statuses": list(get_args(Status)),
    }


def _get_worker_context(
    worker_status: Annotated[Workers, Depends(list_workers)], run_index: RunIndexDep
) -> Context:
    runs = {}
    running_ids = [run_id for worker in worker_status.workers for run_id in worker.runs]
    for run_id in running_ids + worker_status.queue[:_MAX_DISPLAYED_QUEUE_LENGTH]:
        with suppress(NotFoundError):
            runs[run_id] = run_index.get_cached_run(run_id)
    return {"fleet": worker_status, "runs": runs}


def _get_run_view(
    run: RunDep,
    data_directory: DataDirectoryDep,
    job_service: JobServiceDep,
    options: RunOptionsQuery,
) -> RunView:
    """Build the view even for a corrupt run, whose page shows the error."""
    return RunView(run, data_directory.get_run_directory(run.id), job_service, options)


RunListDep = Annotated[Context, Depends(_get_run_list_context)]
WorkerStatusDep = Annotated[Context, Depends(_get_worker_context)]
RunViewDep = Annotated[RunView, Depends(_get_run_view)]


@router.get("/")
def home_page(request: Request, context: RunListDep) -> HTMLResponse:
    return render_page(request, "home.html", **context)


@router.get("/panels/runs")
def runs_panel(request: Request, context: RunListDep) -> HTMLResponse:
    return render_page(request, "panels/runs.html", **context)


@router.get("/workers")
def workers_page(request: Request, worker_status: WorkerStatusDep) -> HTMLResponse:
    return render_page(request, "workers.html", **worker_status)


@router.get("/panels/workers")
def workers_panel(request: Request, worker_status: WorkerStatusDep) -> HTMLResponse:
    return render_page(request, "panels/workers.html", **worker_status)


@router.get("/runs/{run_id}")
def run_page(request: Request, view: RunViewDep) -> HTMLResponse:
    context = view.get_page_context()
    run_path, query = f"runs/{view.run.id}", f"?model={context['model']}"
    slots = _build_slot_urls(f"api/v1/{run_path}/figures/%s{query}", f"panels/{run_path}/%s{query}")
    return render_page(request, "run.html", slots=slots, setup=build_form_setup(), **context)


@router.get("/panels/runs/{run_id}/recipe")
def recipe_panel(
    request: Request, snippets: SnippetsDep, language: Literal["toml", "curl", "python"] = "toml"
) -> HTMLResponse:
    return render_page(request, "panels/recipe.html", recipes=snippets, language=language)


@router.get("/panels/runs/{run_id}/{name}")
async def run_panel(request: Request, name: RunPanel, view: RunViewDep) -> HTMLResponse:
    template, context = await view.render_panel(name)
    return render_page(request, template, live=True, **context)


@router.get("/compare")
def compare_page(request: Request, view: ComparisonViewDep) -> HTMLResponse:
    context = view.get_page_context()
    query = f"?runs={context['ids']}"
    slots = _build_slot_urls(f"api/v1/figures/%s{query}", f"panels/compare/%s{query}")
    return render_page(request, "comparison.html", slots=slots, **context)


@router.get("/comparisons/{comparison_id}")
def comparison_page(
    request: Request,
    comparison_id: str,
    options: ComparisonOptionsQuery,
    data_directory: DataDirectoryDep,
    run_index: RunIndexDep,
    job_service: JobServiceDep,
) -> HTMLResponse:
    if not (run_ids := data_directory.read_comparison(comparison_id).runs):
        raise NotFoundError("All runs of this comparison have been deleted.")
    options.runs = ",".join(run_ids)
    return compare_page(
        request, get_comparison_view(data_directory, run_index, job_service, options)
    )


@router.get("/panels/compare/{name}")
async def comparison_panel(
    request: Request, name: ComparisonPanel, view: ComparisonViewDep
) -> HTMLResponse:
    template, context = await view.render_panel(name)
    return render_page(request, template, live=True, **context)


def _build_slot_urls(figure_url: str, panel_url: str) -> Context:
    """Build the URL templates of a page's figures and panels, with %s for the slot name."""
    return {"embedded": None, "figures": figure_url, "panels": panel_url}
