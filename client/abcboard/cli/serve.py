"""`abcboard serve`."""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode, urlsplit

import click

from abcboard.cli.worker import (
    broker_option,
    build_worker_command,
    build_worker_environment,
    cluster_option,
    convert_errors,
    cores_option,
    credentials_option,
    dask_option,
    data_option,
    encode_cluster_options,
)
from abcboard.lease import stop_temporary_server
from abcboard.worker_exit import WorkerExit, clear_worker_exit, record_worker_exit
from abcboard_core.broker_url import CELERY_URL_VARIABLES
from abcboard_core.errors import InputError
from abcboard_core.local_server import (
    TOKEN_VARIABLE,
    acquire_server_lock,
    load_server_token,
    record_address,
)

if TYPE_CHECKING:
    from abcboard_backend.settings import Settings

DEFAULT_PORT = 8765


def _parse_public_url(_context: object, _option: object, url: str) -> str:
    if url and not (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname):
        raise click.BadParameter("expected an absolute URL, such as https://lab.example.org/abc")
    return url.rstrip("/")


@click.command("serve", context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="0 selects a free port."
)
@data_option
@broker_option()
@cores_option
@dask_option
@cluster_option
@credentials_option
@click.option("--browser/--no-browser", default=True, help="Open the dashboard.")
@click.option("--worker/--no-worker", default=True, help="Start a worker too.")
@click.option(
    "--public-url",
    default="",
    show_default=False,
    envvar="ABCBOARD_PUBLIC_URL",
    callback=_parse_public_url,
    help="The server's URL behind a reverse proxy, including any path prefix.",
)
@click.option(
    "--allow-host",
    multiple=True,
    envvar="ABCBOARD_ALLOW_HOST",
    help="An additional host name to accept.",
)
def serve_dashboard(
    host: str,
    port: int,
    data_path: Path,
    broker: str | None,
    cores: int | None,
    dask: str | None,
    cluster: Path | None,
    credentials: Path | None,
    browser: bool,
    worker: bool,
    public_url: str,
    allow_host: tuple[str, ...],
) -> None:
    """Serve the dashboard and the REST API."""
    # Must be set before NumPy is imported. The server's arrays are too small to benefit from
    # threads.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    for variable in CELERY_URL_VARIABLES:
        os.environ.pop(variable, None)
    from abcboard_backend.settings import Settings
    from abcboard_core.store.data_directory import DataDirectory

    # uvicorn replaces these handlers, and raises the signal again after shutdown.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: sys.exit())
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with ExitStack() as stack:
        with convert_errors():
            data_directory = DataDirectory.open(data_path)
            if not worker and (dask or cluster):
                raise InputError("With --no-worker, give --dask or --cluster to `abcboard worker`.")
            cluster_options = encode_cluster_options(
                dask, cluster, credentials, data_directory.path
            )
            stop_temporary_server(data_directory.path)
            stack.enter_context(acquire_server_lock(data_directory.path))
            listener = stack.enter_context(_create_listener(host, port))
            token = load_server_token(data_directory.path)
            url = _get_local_url(listener)
            clear_worker_exit(data_directory.path)
            record_address(data_directory.path, url)
            data_directory.local_queue.unlink(missing_ok=True)
        if worker:
            stack.enter_context(
                _supervise_worker(data_directory.path, broker, cores, cluster_options)
            )
        settings = Settings(
            data_directory, token, broker, host, public_url, allow_host, has_own_worker=worker
        )
        _run_server(settings, listener, url, browser)


def _run_server(settings: "Settings", listener: socket.socket, url: str, browser: bool) -> None:
    from abcboard_backend.app import create_app
    from abcboard_backend.server import Server

    app = create_app(settings)

    def build_login_url(base_url: str, token: str) -> str:
        return f"{base_url}/login?{urlencode({'token': token})}"

    def on_started() -> None:
        gc.freeze()
        # Redirected output may be logged, so it gets a single-use ticket instead of the token.
        token = settings.token if sys.stdout.isatty() else app.state.auth.create_ticket()
        token_source = (
            TOKEN_VARIABLE
            if os.environ.get(TOKEN_VARIABLE)
            else settings.data_directory.path / "token"
        )
        click.echo(
            f"abcboard is serving {settings.data_directory.path} at {settings.public_url or url}\n"
            f"Log in: {build_login_url(settings.public_url or url, token)}\n"
            f"The token is in {token_source}. "
            "Ctrl-C stops the server; unfinished runs resume at the next start."
        )
        has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {
            *os.environ
        }
        # Without a display, a text browser would take over the terminal.
        if browser and has_display:
            # Other users can read the browser's command line, so it gets a ticket.
            login_url = build_login_url(url, app.state.auth.create_ticket())
            threading.Thread(target=webbrowser.open, args=[login_url], daemon=True).start()

    Server(app, on_started).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. See --port.") from None
    # Connections inherit this. Without it, a small response can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _get_local_url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _get_stderr_size() -> int:
    """Return the size in bytes of the file that stderr, shared with the worker, is written to."""
    return os.fstat(sys.stderr.fileno()).st_size if sys.stderr else 0


@contextmanager
def _supervise_worker(
    data_directory: Path, broker: str | None, cores: int | None, cluster_options: str
) -> Iterator[None]:
    """Run a worker and restart it whenever it exits. It stops when this process exits."""
    parent_pipe, write_fd = os.pipe()
    stop_requested = threading.Event()

    def run_restart_loop() -> None:
        restart_delay_s = 0.0
        exit_count = 0
        while not stop_requested.wait(restart_delay_s):
            start_time, log_start = time.monotonic(), _get_stderr_size()
            exit_code = subprocess.call(
                build_worker_command(data_directory, cores, cluster_options, attached=True),
                env=build_worker_environment(broker),
                stdin=parent_pipe,
                # Only the server receives Ctrl-C. It then stops the worker gracefully.
                start_new_session=True,
            )
            if not stop_requested.is_set():
                exit_count += 1
                record_worker_exit(
                    data_directory, WorkerExit(exit_count, log_start, _get_stderr_size())
                )
                click.echo(f"The worker exited with code {exit_code}. Restarting it.", err=True)
            # Back off exponentially if the worker fails at startup.
            restart_delay_s = (
                min(2 * restart_delay_s + 1, 30)
                if exit_code > 0 and time.monotonic() - start_time < 60
                else 0
            )

    thread = threading.Thread(target=run_restart_loop, name="worker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        os.close(write_fd)
        thread.join()
