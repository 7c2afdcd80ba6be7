"""Watches a worker's Dask cluster. For batch jobs it also hosts the scheduler, and scales them."""

import asyncio
import logging
import socket
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import Client

from abcboard_core.cluster import (
    CLIENT_NAME,
    BatchSettings,
    ClusterConnection,
    ClusterOptions,
    ClusterStatus,
    SimulationWorker,
)
from abcboard_worker.cluster.batch_jobs import BatchJobs
from abcboard_worker.cluster.launch import create_scheduler
from abcboard_worker.cluster.relay import BUSY_METRIC

_POLL_INTERVAL_S = 0.5
_TIMEOUT_S = 5


class ClusterMonitor:
    def __init__(self, options: ClusterOptions) -> None:
        self._options = options
        self.connection = ClusterConnection(options.address, options.credentials)
        self.status = ClusterStatus(address=options.address or None)
        self.is_ready = threading.Event()
        """Set once `connection` has its address."""
        self._stop_requested, self._has_stopped = False, threading.Event()

    def run(self) -> None:
        """Return after `stop`."""
        logging.getLogger("distributed").setLevel(logging.ERROR)
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            if (settings := self._options.batch) and (credentials := self._options.credentials):
                asyncio.run(self._host_scheduler(settings, credentials))
            else:
                self._has_stopped.set()  # there is nothing to release
                self.is_ready.set()
                asyncio.run(self._watch_scheduler())
        finally:
            self._has_stopped.set()

    def stop(self) -> None:
        """Cancel any batch jobs."""
        self._stop_requested = True
        self._has_stopped.wait(_TIMEOUT_S)

    async def _watch_scheduler(self) -> None:
        address, security = self.connection.address, self.connection.create_security()
        while not self._stop_requested:
            try:
                async with Client(
                    address, timeout=_TIMEOUT_S, security=security, asynchronous=True
                ) as client:
                    while not self._stop_requested:
                        assert client.scheduler is not None
                        request = client.scheduler.identity(n_workers=-1)
                        workers = _list_workers(await asyncio.wait_for(request, 6 * _TIMEOUT_S))
                        self.status = ClusterStatus(address=address, workers=workers)
                        slot_count = sum(worker.slots for worker in workers)
                        self.connection = replace(self.connection, slot_count=slot_count)
                        await asyncio.sleep(2 * _POLL_INTERVAL_S)
            except Exception as error:  # the types differ by the stage of the connection
                message = f"The scheduler cannot be reached: {error.__cause__ or error}"
                self.status = ClusterStatus(address=address, error=message)
                await asyncio.sleep(_POLL_INTERVAL_S)

    async def _host_scheduler(self, settings: BatchSettings, credentials: Path) -> None:
        host = settings.scheduler_host
        scheduler = create_scheduler(host or "0.0.0.0", settings.scheduler_port, self.connection)
        async with scheduler:
            address = f"tls://{host or socket.gethostname()}:{scheduler.port}"
            self.connection = ClusterConnection(
                address, credentials, settings.jobs * settings.cores
            )
            self.is_ready.set()
            jobs = BatchJobs(settings, address, credentials)
            try:
                while not self._stop_requested:
                    workers = _list_workers(scheduler.identity(n_workers=-1))
                    has_work = any(CLIENT_NAME in client for client in scheduler.clients)
                    await jobs.update(has_work, {worker.name for worker in workers})
                    self.status = ClusterStatus(
                        address=address,
                        error=jobs.error,
                        batch_jobs=len(jobs.jobs),
                        workers=workers,
                    )
                    await asyncio.sleep(_POLL_INTERVAL_S)
            finally:
                await jobs.close()
                self._has_stopped.set()


def _list_workers(identity: dict[str, Any]) -> list[SimulationWorker]:
    return [
        SimulationWorker(
            name=str(worker["name"]),
            host=worker["host"],
            slots=worker["nthreads"],
            busy_slots=worker["metrics"].get(BUSY_METRIC, 0),
        )
        for worker in identity["workers"].values()
    ]
