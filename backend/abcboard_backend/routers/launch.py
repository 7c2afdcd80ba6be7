"""The launch page and its supporting routes."""

from typing import Annotated

from fastapi import APIRouter, Body, Request
from fastapi.responses import HTMLResponse

from abcboard_backend.dependencies import DataDirectoryDep, RunDirectoryDep
from abcboard_backend.rendering import render_page
from abcboard_core.spec.priors import Prior
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.restore import restore_inputs
from abcboard_frontend.figures.inputs import plot_prior
from abcboard_frontend.figures.layout import Figure
from abcboard_frontend.launch import build_form_setup

router = APIRouter(tags=["launch"])
page_router = APIRouter()


@page_router.get("/launch")
def launch_page(request: Request) -> HTMLResponse:
    return render_page(request, "launch.html", setup=build_form_setup())


@router.post("/priors/figure")
def draw_prior(prior: Annotated[Prior, Body()]) -> Figure:
    """Plot a prior's density."""
    return plot_prior(prior)


@router.post("/runs/{run_id}/copy")
def copy_run_spec(run_directory: RunDirectoryDep, data_directory: DataDirectoryDep) -> ResolvedSpec:
    """Return the run's spec for editing and resubmission, without starting a run.

    A model or dataset that was deleted, or that came with an imported run, is stored again.
    """
    return restore_inputs(run_directory, data_directory.path)
