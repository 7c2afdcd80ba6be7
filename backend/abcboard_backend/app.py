"""The app factory."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from abcboard_backend.auth import Auth
from abcboard_backend.broadcaster import EventBroadcaster
from abcboard_backend.errors import RESPONSES, register_error_handlers
from abcboard_backend.jobs import JobService
from abcboard_backend.middleware import SecurityMiddleware
from abcboard_backend.publisher import TaskPublisher
from abcboard_backend.rendering import mount_static
from abcboard_backend.routers import (
    analysis,
    comparisons,
    coverage,
    datasets,
    events,
    failures,
    figures,
    gallery,
    health,
    jobs,
    launch,
    login,
    models,
    pages,
    paper,
    posterior,
    predictions,
    preflight,
    recipes,
    runs,
    transfer,
    workers,
)
from abcboard_backend.run_index import RunIndex
from abcboard_backend.run_service import RunService
from abcboard_backend.settings import API_PREFIX, Settings
from abcboard_core.run import ENDED_STATUSES

_API_ROUTERS = (
    runs.router,
    recipes.router,
    comparisons.router,
    posterior.router,
    predictions.router,
    paper.router,
    analysis.router,
    failures.router,
    coverage.router,
    transfer.router,
    figures.router,
    models.router,
    datasets.router,
    gallery.router,
    launch.router,
    preflight.router,
    events.router,
    health.router,
    workers.router,
    jobs.router,
)
_PAGE_ROUTERS = (login.router, launch.page_router, pages.router)


def create_app(settings: Settings) -> FastAPI:
    app = FastAPIOffline(
        title="abcboard",
        summary="Launch, watch and compare approximate Bayesian computation runs.",
        version=version("abcboard"),
        redoc_url=None,
        static_url="/static/api-docs",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        lifespan=_manage_lifespan,
    )
    state = app.state
    state.settings = settings
    state.data_directory = settings.data_directory
    state.auth = Auth(settings)
    state.publisher = TaskPublisher(settings)
    state.run_index = RunIndex(settings, state.publisher)
    state.run_service = RunService(settings.data_directory, state.publisher)
    state.broadcaster = EventBroadcaster(state.run_index)
    state.job_service = JobService(settings.data_directory, state.publisher)

    app.add_middleware(SecurityMiddleware, settings=settings, auth=state.auth)
    register_error_handlers(app)
    # SecurityMiddleware checks the token. This dependency only declares it in the OpenAPI schema.
    bearer = Depends(HTTPBearer(auto_error=False))
    for router in _API_ROUTERS:
        security = [] if router is health.router else [bearer]
        app.include_router(router, prefix=API_PREFIX, responses=RESPONSES, dependencies=security)
    for router in _PAGE_ROUTERS:
        app.include_router(router, include_in_schema=False)
    mount_static(app)
    return app


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    state = app.state

    def recover_tasks() -> None:
        for run in state.run_index.list_runs():
            if run.status not in ENDED_STATUSES and not state.publisher.is_tracking(run.id):
                state.publisher.publish("runs", state.data_directory.get_run_directory(run.id))
        state.job_service.recover_jobs()

    state.publisher.start()
    state.broadcaster.start()
    threading.Thread(target=recover_tasks, name="recover", daemon=True).start()
    yield
    state.broadcaster.close()
    state.publisher.stop()
