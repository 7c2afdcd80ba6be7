"""Routes for live updates of runs, as server-sent events.

Run ids are validated in dependencies, because a generator route starts after the headers are sent.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent

from abcboard_backend.dependencies import BroadcasterDep, DataDirectoryDep
from abcboard_backend.results import parse_run_ids

router = APIRouter(tags=["events"])


async def _validate_run_id(run_id: str, data_directory: DataDirectoryDep) -> str:
    return data_directory.get_run_directory(run_id).id


def _validate_run_ids(
    runs: Annotated[str, Query(description="Comma-separated run ids.")],
    data_directory: DataDirectoryDep,
) -> list[str]:
    return [data_directory.get_run_directory(run_id).id for run_id in parse_run_ids(runs)]


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def follow_run(
    validated_id: Annotated[str, Depends(_validate_run_id)], broadcaster: BroadcasterDep
) -> AsyncIterator[ServerSentEvent]:
    """Stream `run` events, each with the full run, then `end` once the run has ended."""
    async with aclosing(broadcaster.stream_events([validated_id])) as events:
        async for event in events:
            yield event


@router.get("/events", response_class=EventSourceResponse)
async def follow_runs(
    run_ids: Annotated[list[str], Depends(_validate_run_ids)], broadcaster: BroadcasterDep
) -> AsyncIterator[ServerSentEvent]:
    """Stream the events of several runs. Deleting one of them emits a `deleted` event."""
    async with aclosing(broadcaster.stream_events(run_ids)) as events:
        async for event in events:
            yield event
