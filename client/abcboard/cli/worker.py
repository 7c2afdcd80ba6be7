"""`abcboard worker`, and the options and helpers that it shares with `abcboard serve`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from abcboard_core.broker_url import CELERY_URL_VARIABLES, normalize_broker_url
from abcboard_core.errors import AbcboardError, InputError
from abcboard_core.local_server import (
    BROKER_VARIABLE,
    DATA_VARIABLE,
    DEFAULT_DATA_DIRECTORY,
    TOKEN_VARIABLE,
)


def _parse_broker_url(_context: object, _option: object, url: str | None) -> str | None:
    try:
        return normalize_broker_url(url) if url else None
    except InputError as error:
        raise click.BadParameter(str(error)) from None


data_option = click.option(
    "--data",
    "data_path",
    type=Path,
    metavar="DIR",
    default=DEFAULT_DATA_DIRECTORY,
    show_default=True,
    envvar=DATA_VARIABLE,
    help="The directory of all models, data and runs.",
)
broker_option = partial(
    click.option,
    "--broker",
    metavar="URL",
    envvar=BROKER_VARIABLE,
    callback=_parse_broker_url,
    help="The address of a Redis server.",
)
cores_option = click.option(
    "--cores",
    type=click.IntRange(min=1),
    metavar="N",
    envvar="ABCBOARD_CORES",
    help="The number of cores; by default all available ones.",
)
credentials_option = click.option(
    "--credentials",
    type=Path,
    metavar="FILE",
    envvar="ABCBOARD_CREDENTIALS",
    help="The cluster's key and certificate; by default cluster.pem in the data directory.",
)
dask_option = click.option(
    "--dask",
    metavar="ADDRESS",
    envvar="ABCBOARD_DASK",
    help="Simulate on the workers of this Dask scheduler.",
)
cluster_option = click.option(
    "--cluster",
    type=Path,
    metavar="FILE.toml",
    help="Simulate in Slurm, PBS or LSF jobs, which are submitted while there is work.",
)


@click.command("worker")
@broker_option(required=True)
@data_option
@cores_option
@dask_option
@cluster_option
@credentials_option
def start_worker(
    broker: str,
    data_path: Path,
    cores: int | None,
    dask: str | None,
    cluster: Path | None,
    credentials: Path | None,
) -> None:
    """Run a worker for the server with the same data directory and broker."""
    from abcboard_core.store.data_directory import DataDirectory

    with convert_errors():
        data_directory = DataDirectory.open(data_path)
        cluster_options = encode_cluster_options(dask, cluster, credentials, data_directory.path)
    command = build_worker_command(data_directory.path, cores, cluster_options, attached=False)
    os.execve(sys.executable, command, build_worker_environment(broker))


def get_credentials_path(credentials: Path | None, data_directory: Path) -> Path:
    return (credentials or data_directory / "cluster.pem").expanduser().resolve()


def encode_cluster_options(
    dask: str | None, cluster: Path | None, credentials: Path | None, data_directory: Path
) -> str:
    """Validate the options, and return the worker's argument for them."""
    if dask and cluster:
        raise InputError("Give either --dask or --cluster.")
    if not (dask or cluster):
        return ""
    from abcboard_core.cluster import (
        BatchSettings,
        ClusterOptions,
        create_credentials,
        resolve_connection,
    )

    path = get_credentials_path(credentials, data_directory)
    if cluster:
        from abcboard_worker.cluster.batch_jobs import validate_settings

        validate_settings(settings := BatchSettings.read(cluster), create_credentials(path))
        return ClusterOptions(credentials=path, batch=settings).model_dump_json()
    connection = resolve_connection(dask or "", path, must_exist=credentials is not None)
    options = ClusterOptions(address=connection.address, credentials=connection.credentials)
    return options.model_dump_json()


def count_cores() -> int:
    from dask.system import cpu_count  # Respects the CPU affinity and the cgroup's quota.

    return cpu_count()


def build_worker_command(
    data_directory: Path, cores: int | None, cluster_options: str, *, attached: bool
) -> list[str]:
    """Build the worker's command line. An `attached` worker stops when its stdin closes."""
    lifetime = "attached" if attached else "free"
    arguments = [str(data_directory), str(cores or count_cores()), lifetime, cluster_options]
    # -P prevents files in the working directory from shadowing modules.
    return [sys.executable, "-P", "-m", "abcboard_worker", *arguments]


def build_worker_environment(broker: str | None) -> dict[str, str]:
    excluded_variables = (TOKEN_VARIABLE, BROKER_VARIABLE, *CELERY_URL_VARIABLES)
    environment = {
        name: value for name, value in os.environ.items() if name not in excluded_variables
    }
    return environment | ({BROKER_VARIABLE: broker} if broker else {})


@contextmanager
def convert_errors() -> Iterator[None]:
    """Convert an expected error to a message and exit code 1, without a traceback."""
    try:
        yield
    except (AbcboardError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from None
