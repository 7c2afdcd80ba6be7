"""The handlers that connect a run to a node server, through Dask's scheduler and worker.

Both only forward batches of tasks and results. One Dask task for each simulation would cost
several milliseconds in the scheduler, and could not be stopped once it runs.
"""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from types import MethodType
from typing import Any

from distributed.comm.core import connect

from abcboard_worker.cluster.protocol import HEADER_BYTES, SLOT_TABLE_NAME
from abcboard_worker.process_utils import kill_session
from abcboard_worker.slots import SlotTable

OPERATION = "abcboard_stream"
BUSY_METRIC = "abcboard_busy_cores"

_Reader = Callable[[], Awaitable[bytes]]
_Writer = Callable[[bytes], Awaitable[object]]


def install_scheduler_handler(dask_scheduler: Any) -> None:
    dask_scheduler.handlers[OPERATION] = MethodType(_relay_to_worker, dask_scheduler)


def install_worker_handler(dask_worker: Any) -> None:
    if OPERATION not in dask_worker.handlers:
        node = _NodeHandle(dask_worker.state.nthreads)
        dask_worker.handlers[OPERATION] = node.relay_stream
        dask_worker.metrics[BUSY_METRIC] = lambda _: node.slot_table.count_busy_cores()


dask_setup = install_worker_handler
"""As a preload of `dask worker`, this loads the engine before the first run."""


async def _relay_to_worker(scheduler: Any, comm: Any, worker: str) -> None:
    try:
        target = await connect(scheduler.workers[worker].address, **scheduler.connection_args)
        try:
            await target.write({"op": OPERATION, "reply": False})
            await _exchange_messages((comm.read, target.write), (target.read, comm.write))
        finally:
            target.abort()
    finally:
        comm.abort()


async def _exchange_messages(*directions: tuple[_Reader, _Writer]) -> None:
    """Forward messages until either side closes."""

    async def forward_messages(read: _Reader, write: _Writer) -> None:
        while True:
            await write(await read())

    tasks = [asyncio.create_task(forward_messages(*each)) for each in directions]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _NodeHandle:
    """Starts the node server, which exits once this process has closed its control socket."""

    def __init__(self, cores: int) -> None:
        self._directory = tempfile.TemporaryDirectory(
            prefix="abcboard-", ignore_cleanup_errors=True
        )
        self.slot_table = SlotTable(Path(self._directory.name) / SLOT_TABLE_NAME, cores)
        self._start_server()

    def _start_server(self) -> None:
        self._control, remote = socket.socketpair()
        arguments = map(str, [remote.fileno(), self.slot_table.cores, self._directory.name])
        with remote:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "abcboard_worker.cluster_node", *arguments],
                pass_fds=[remote.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                env={k: v for k, v in os.environ.items() if not k.startswith("ABCBOARD_")},
            )

    async def relay_stream(self, comm: Any) -> None:
        """Give one run a socket of its own. Closing it ends that run's processes."""
        if self._process.poll() is not None:
            kill_session(self._process.pid)
            self._start_server()
        local, remote = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=local)

        async def read_message() -> bytes:
            return await reader.readexactly(int.from_bytes(await reader.readexactly(HEADER_BYTES)))

        async def write_message(content: bytes) -> None:
            writer.write(len(content).to_bytes(HEADER_BYTES) + content)
            await writer.drain()

        try:
            with remote:
                socket.send_fds(self._control, [b"."], [remote.fileno()])
            await _exchange_messages((comm.read, write_message), (read_message, comm.write))
        finally:
            writer.close()
            comm.abort()
