"""`abcboard scheduler` and `abcboard simulation-worker`, which form a Dask cluster with TLS."""

import asyncio
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import click

from abcboard.cli.worker import (
    build_worker_environment,
    convert_errors,
    cores_option,
    count_cores,
    credentials_option,
    data_option,
    get_credentials_path,
)
from abcboard_core.cluster import (
    DEFAULT_PORT,
    ClusterConnection,
    create_credentials,
    resolve_connection,
)


@click.command("scheduler", context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=DEFAULT_PORT)
@credentials_option
@data_option
def start_scheduler(host: str, port: int, credentials: Path | None, data_path: Path) -> None:
    """Run a Dask scheduler, and make its credentials if they do not exist."""
    from abcboard_worker.cluster.launch import create_scheduler

    async def serve_clients() -> None:
        async with create_scheduler(host, port, ClusterConnection("", path)) as scheduler:
            address = f"tls://{socket.gethostname() if host in ('0.0.0.0', '::') else host}:{port}"
            click.echo(
                f"The scheduler is at {address}. Copy {path} to each machine, and run:\n"
                f"  abcboard simulation-worker {address} --credentials {path.name}\n"
                f"  abcboard serve --dask {address} --credentials {path.name}"
            )
            await scheduler.finished()

    with convert_errors():
        path = create_credentials(get_credentials_path(credentials, data_path))
        try:
            asyncio.run(serve_clients())
        except RuntimeError as error:  # Dask wraps the OSError of a port in use
            raise OSError(f"Cannot listen on {host}, port {port}: {error.__cause__}") from None


@click.command("simulation-worker")
@click.argument("address")
@cores_option
@credentials_option
@data_option
def start_simulation_worker(
    address: str, cores: int | None, credentials: Path | None, data_path: Path
) -> None:
    """Run simulations for the Dask scheduler at ADDRESS, and rejoin it whenever it restarts."""
    from abcboard_worker.cluster.launch import WORKER_ENVIRONMENT, list_worker_arguments

    with convert_errors():
        path = get_credentials_path(credentials, data_path)
        connection = resolve_connection(address, path, must_exist=credentials is not None)
    command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", connection.address]
    command += ["--no-nanny", "--nthreads", str(cores or count_cores()), "--memory-limit", "0"]
    command += list_worker_arguments(
        str(connection.credentials) if connection.credentials else None
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        with subprocess.Popen(
            command, env=WORKER_ENVIRONMENT | build_worker_environment(None)
        ) as process:
            try:
                process.wait()
            finally:
                process.terminate()
        time.sleep(1)
