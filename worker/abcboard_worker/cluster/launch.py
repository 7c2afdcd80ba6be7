"""The options of the Dask schedulers and workers that abcboard starts."""

from typing import Any

from distributed import Scheduler

from abcboard_core.cluster import ClusterConnection

# Dask's HTTP server has no authentication, and cannot be switched off.
_HTTP_ADDRESS = "127.0.0.1:0"


def create_scheduler(host: str, port: int, connection: ClusterConnection) -> Any:
    """Create a scheduler that accepts only holders of `connection.credentials`."""
    return Scheduler(
        host=host,
        port=port,
        protocol="tls",
        security=connection.create_security(),
        dashboard=False,
        dashboard_address=_HTTP_ADDRESS,
    )


WORKER_ENVIRONMENT = {
    # The worker only forwards messages, so its profiler and its frequent ticks would be waste.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}


def list_worker_arguments(credentials: str | None) -> list[str]:
    """List the arguments of `dask worker` that do not depend on its machine."""
    arguments = ["--preload", "abcboard_worker.cluster.relay", "--no-dashboard"]
    arguments += ["--dashboard-address", _HTTP_ADDRESS]
    return arguments + (
        ["--tls-ca-file", credentials, "--tls-cert", credentials] if credentials else []
    )
