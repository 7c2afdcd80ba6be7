"""Server-sent events of runs. One thread polls the runs of all subscriptions."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from fastapi.sse import ServerSentEvent

from abcboard_backend.run_index import RunIndex
from abcboard_core.errors import NotFoundError
from abcboard_core.run import ENDED_STATUSES, Run

_MIN_POLL_INTERVAL_S = 0.005
_MAX_CPU_FRACTION = 0.05  # of one core, for any number of subscribed runs
_WAIT_REASON_INTERVAL_S = 0.5  # A wait reason can change while the run's files do not.


@dataclass(frozen=True)
class _RunUpdate:
    event: ServerSentEvent
    is_final: bool


@dataclass(eq=False)
class _Subscription:
    active_run_ids: list[str]
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)
    latest_updates: dict[str, _RunUpdate] = field(default_factory=dict)
    """Each update is a full snapshot, so a slow client skips updates instead of queueing them."""


class EventBroadcaster:
    def __init__(self, run_index: RunIndex) -> None:
        self._run_index = run_index
        self._subscriptions: set[_Subscription] = set()
        self._wakeup = threading.Event()
        self._is_closing = False

    def start(self) -> None:
        threading.Thread(target=self._poll_runs, name="broadcaster", daemon=True).start()

    def close(self) -> None:
        """Close all streams without an `end` event, so that browsers reconnect."""
        self._is_closing = True
        self._wakeup.set()
        for subscription in self._subscriptions:
            subscription.wakeup.set()

    async def stream_events(self, run_ids: list[str]) -> AsyncGenerator[ServerSentEvent, None]:
        """Yield a `run` event per run, initially and on each change; `end` once all have ended."""
        subscription = _Subscription(run_ids)
        sent_updates: dict[str, _RunUpdate] = {}
        self._subscriptions.add(subscription)
        self._wakeup.set()
        try:
            while subscription.active_run_ids and not self._is_closing:
                await subscription.wakeup.wait()
                subscription.wakeup.clear()
                new_updates = {
                    run_id: update
                    for run_id, update in subscription.latest_updates.items()
                    if sent_updates.get(run_id) != update
                }
                sent_updates |= new_updates
                subscription.active_run_ids = [
                    run_id
                    for run_id in subscription.active_run_ids
                    if not (run_id in sent_updates and sent_updates[run_id].is_final)
                ]
                for update in new_updates.values():
                    yield update.event
            if not subscription.active_run_ids:
                yield ServerSentEvent(event="end", data={})
        finally:
            self._subscriptions.discard(subscription)

    def _poll_runs(self) -> None:
        cache: dict[str, tuple[Run | None, _RunUpdate]] = {}
        last_refresh_time = 0.0
        while not self._is_closing:
            self._wakeup.clear()
            start_cpu_time = time.thread_time()
            subscribed_ids = {
                subscription: subscription.active_run_ids
                for subscription in self._subscriptions.copy()
            }
            runs = {
                run_id: self._find_run(run_id) for run_id in set().union(*subscribed_ids.values())
            }
            if is_refresh_due := time.monotonic() - last_refresh_time > _WAIT_REASON_INTERVAL_S:
                last_refresh_time = time.monotonic()
            cache = {
                run_id: (run, update)
                for run_id, (run, update) in cache.items()
                if run_id in runs
                and runs[run_id] is run
                and not (is_refresh_due and run and run.status not in ENDED_STATUSES)
            }
            changed_runs = [run for run_id, run in runs.items() if run and run_id not in cache]
            for run in self._run_index.add_wait_reasons(changed_runs):
                # Serialized once here, instead of once per subscription.
                event = ServerSentEvent(event="run", raw_data=run.model_dump_json())
                cache[run.id] = runs[run.id], _RunUpdate(event, run.status in ENDED_STATUSES)
            for run_id in runs.keys() - cache:
                event = ServerSentEvent(event="deleted", data={"id": run_id})
                cache[run_id] = None, _RunUpdate(event, is_final=True)
            for subscription, run_ids in subscribed_ids.items():
                updates = {run_id: cache[run_id][1] for run_id in run_ids}
                if updates != subscription.latest_updates:
                    subscription.latest_updates = updates
                    subscription.loop.call_soon_threadsafe(subscription.wakeup.set)
            cpu_time_s = time.thread_time() - start_cpu_time
            interval_s = max(_MIN_POLL_INTERVAL_S, cpu_time_s / _MAX_CPU_FRACTION)
            self._wakeup.wait(min(interval_s, _WAIT_REASON_INTERVAL_S) if subscribed_ids else None)

    def _find_run(self, run_id: str) -> Run | None:
        try:
            return self._run_index.get_cached_run(run_id)
        except (NotFoundError, FileNotFoundError):
            return None
