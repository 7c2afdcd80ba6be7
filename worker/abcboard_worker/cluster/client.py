"""A run's streams to the workers of a cluster. They have a thread, so the run never blocks."""

import asyncio
import logging
import pickle
import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from distributed import Client
from distributed.comm.core import connect

from abcboard_core.cluster import CLIENT_NAME, ClusterConnection
from abcboard_worker.cluster import relay
from abcboard_worker.cluster.protocol import Bundle, Report

_POLL_INTERVAL_S = 0.5
_CONNECT_TIMEOUT_S, _CLOSE_TIMEOUT_S = 5, 1
_SILENCE_TIMEOUT_S, _STARTUP_TIMEOUT_S = 60, 600  # a node server's first start compiles kernels
_MIN_QUEUING_SLOTS = 4  # on a smaller worker, a task could wait long behind one slow simulation
_MAX_LOSS_COUNT = 10


@dataclass(eq=False)
class _Stream:
    worker: str
    slot_count: int = 0
    """0 until its node server has answered."""
    tasks: dict[int, bytes] = field(default_factory=dict)
    outbox: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)


class ClusterClient:
    """The tasks of a lost worker or scheduler are sent again, to whichever worker has room."""

    def __init__(self, connection: ClusterConnection) -> None:
        self._connection = connection
        self.reports: SimpleQueue[Report] = SimpleQueue()
        self.slot_count = 0
        self.wait_reason: str | None = None
        self._startup_reason = "The simulation workers are loading the engine."
        self._bundle = b""
        self._queue = deque[tuple[int, bytes]]()
        self._streams: dict[str, tuple[_Stream, asyncio.Task[None]]] = {}
        self._loss_counts = Counter[int]()
        self._loop, self._has_new_bundle = asyncio.new_event_loop(), asyncio.Event()
        self._main_task = self._loop.create_task(self._maintain_connection())
        self._thread = threading.Thread(target=self._run_loop, name="dask", daemon=True)
        self._thread.start()

    def set_bundle(self, bundle: Bundle) -> None:
        """End all tasks. Later tasks belong to `bundle`."""

        def replace_bundle() -> None:
            self._bundle = pickle.dumps(bundle)
            self._queue.clear()
            for stream, _ in self._streams.values():
                stream.tasks.clear()
                stream.outbox.put_nowait(self._bundle)
            self._has_new_bundle.set()

        self._call_in_loop(replace_bundle)

    def submit_tasks(self, tasks: list[tuple[int, bytes]]) -> None:
        self._call_in_loop(lambda: self._queue.extend(tasks))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._main_task.cancel)
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _call_in_loop(self, function: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(function)
        self._loop.call_soon_threadsafe(self._assign_tasks)

    def _run_loop(self) -> None:
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._main_task)
        for _, task in self._streams.values():
            task.cancel()
            with suppress(asyncio.CancelledError):
                self._loop.run_until_complete(task)

    async def _maintain_connection(self) -> None:
        address, security = self._connection.address, self._connection.create_security()
        while True:
            try:
                async with Client(
                    address,
                    timeout=_CONNECT_TIMEOUT_S,
                    set_as_default=False,
                    security=security,
                    asynchronous=True,
                    name=CLIENT_NAME,
                ) as client:
                    await self._follow_workers(client)
            except ImportError as error:
                self._refuse(f"The Dask scheduler at {address} lacks a package: {error}.")
            except Exception as error:  # the types differ by the stage of the connection
                cause = str(error.__cause__ or error) or type(error).__name__
                self.wait_reason = f"The Dask scheduler at {address} cannot be reached: {cause}"
            await asyncio.sleep(_POLL_INTERVAL_S)

    async def _follow_workers(self, client: Any) -> None:
        while client.status == "running":
            self._has_new_bundle.clear()
            workers = await asyncio.wait_for(client.nthreads(), _SILENCE_TIMEOUT_S)
            if workers.keys() - self._streams.keys():  # the scheduler may be a new one
                await client.run_on_scheduler(relay.install_scheduler_handler)
            for worker, (_, task) in list(self._streams.items()):
                if worker not in workers or task.done():
                    task.cancel()
                    del self._streams[worker]
            for worker in workers.keys() - self._streams.keys() if self._bundle else ():
                (stream := _Stream(worker)).outbox.put_nowait(self._bundle)
                self._streams[worker] = stream, asyncio.create_task(self._serve(client, stream))
            if not workers:
                self.wait_reason = "No simulation worker has joined the cluster."
            else:
                self.wait_reason = None if self.slot_count else self._startup_reason
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_new_bundle.wait(), _POLL_INTERVAL_S)

    async def _serve(self, client: Any, stream: _Stream) -> None:
        comm = sender = None
        try:
            await client.run(relay.install_worker_handler, workers=[stream.worker])
            arguments = client.security.get_connection_args("client")
            comm = await connect(self._connection.address, _CONNECT_TIMEOUT_S, **arguments)
            await comm.write({"op": relay.OPERATION, "worker": stream.worker, "reply": False})
            sender = asyncio.create_task(_send_messages(stream.outbox, comm))
            while True:
                async with asyncio.timeout(
                    _SILENCE_TIMEOUT_S if stream.slot_count else _STARTUP_TIMEOUT_S
                ):
                    self._handle_report(stream, pickle.loads(await comm.read()))
        except ImportError as error:
            self._refuse(f"The simulation worker {stream.worker} lacks a package: {error}.")
        except Exception:  # as above; the worker gets a new stream if it is still there
            self._record_loss(stream)
        finally:
            if sender:
                sender.cancel()
            if comm:
                comm.abort()
            self._queue.extendleft(reversed(stream.tasks.items()))
            stream.tasks, stream.slot_count = {}, 0
            self._assign_tasks()

    def _handle_report(self, stream: _Stream, report: Report) -> None:
        stream.slot_count, self.wait_reason = report.slot_count, None
        for number, _ in report.outcomes:
            stream.tasks.pop(number, None)
        self._assign_tasks()
        self.reports.put(report)

    def _record_loss(self, stream: _Stream) -> None:
        if not stream.slot_count:
            self._startup_reason = f"The engine does not start on {stream.worker}. See its log."
        self._loss_counts.update(stream.tasks.keys())
        if any(self._loss_counts[number] >= _MAX_LOSS_COUNT for number in stream.tasks):
            self._refuse(
                f"One task was lost with {_MAX_LOSS_COUNT} workers, last {stream.worker}. The "
                "model may exceed their memory or their jobs' time limit: see that worker's log."
            )

    def _refuse(self, message: str) -> None:
        self.reports.put(Report(refusal=message))

    def _assign_tasks(self) -> None:
        """Fill the free slots first, and then a queue on each worker."""
        streams = [stream for stream, _ in self._streams.values() if stream.slot_count]
        self.slot_count = sum(stream.slot_count for stream in streams)
        batches: dict[_Stream, list[tuple[int, bytes]]] = {}
        for factor in (1, 2):
            streams = [s for s in streams if factor == 1 or s.slot_count >= _MIN_QUEUING_SLOTS]
            while self._queue and (
                open_streams := [s for s in streams if len(s.tasks) < factor * s.slot_count]
            ):
                open_streams.sort(key=lambda stream: len(stream.tasks) / stream.slot_count)
                for stream in open_streams[: len(self._queue)]:
                    number, stream.tasks[number] = task = self._queue.popleft()
                    batches.setdefault(stream, []).append(task)
        for stream, batch in batches.items():
            stream.outbox.put_nowait(pickle.dumps(batch))


async def _send_messages(outbox: asyncio.Queue[bytes], comm: Any) -> None:
    with suppress(OSError):  # the reader notices it too
        while True:
            await comm.write(await outbox.get())
