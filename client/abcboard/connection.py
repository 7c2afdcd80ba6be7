"""The HTTP connection: server discovery, retries, and error responses as exceptions."""

import json
import logging
import os
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from httpx_sse import EventSource

from abcboard.errors import ServerError
from abcboard.lease import Lease, is_temporary_server
from abcboard_core.errors import AbcboardError, ConflictError, InputError, NotFoundError
from abcboard_core.hidden_files import WARNING_HEADER
from abcboard_core.local_server import TOKEN_VARIABLE, find_server, get_default_data_directory

URL_VARIABLE = "ABCBOARD_URL"

_RESTART_TIMEOUT_S = 60  # for a server that has responded before
_HANDOVER_TIMEOUT_S = 10  # for a stopping local server to release its data directory
_MAX_READ_TIMEOUT_S = 45  # An idle event stream sends a keep-alive comment every 15 s.
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_ERROR_CLASSES: dict[int, type[AbcboardError]] = {
    404: NotFoundError,
    409: ConflictError,
    413: InputError,
    422: InputError,
}


class Connection:
    """A connection to the server at `url`, or else to the server of `data_directory`."""

    def __init__(self, url: str | None, token: str | None, data_directory: Path | None) -> None:
        url = url or (None if data_directory else os.environ.get(URL_VARIABLE))
        data_directory = (data_directory or get_default_data_directory()).expanduser()
        self._token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError(f"{TOKEN_VARIABLE} must contain only printable ASCII characters.")
        self._has_responded = False
        self._lease = None if url else Lease(data_directory)
        self.url = _normalize_url(url) if url else ""
        if url and not self._token:
            local_server = find_server(data_directory)
            if not (local_server and local_server.url == self.url and local_server.token):
                raise ServerError(f"Set {TOKEN_VARIABLE} to the token of the server at {self.url}.")
            self._token = local_server.token
        self._http = httpx.Client(
            timeout=httpx.Timeout(None, connect=10),
            # Plain HTTP skips loading the certificates.
            verify=self.url.startswith("https"),
            # A proxy from the environment cannot reach loopback, and must not receive the local
            # token.
            trust_env=bool(url) and urlsplit(self.url).hostname not in _LOOPBACK_HOSTS,
        )
        self.close = weakref.finalize(
            self, _release_resources, self._http, self._lease, os.getpid()
        )

    @property
    def is_temporary(self) -> bool:
        """Whether the server stops with its last client."""
        return self._lease is not None and is_temporary_server(
            self._lease.get_server(), self._lease.data_directory
        )

    def check_worker(self) -> None:
        """Raise `ServerError` if a temporary server's worker repeatedly fails to start."""
        if self._lease and self.is_temporary and not self.get("/health")["workers"]:
            self._lease.check_worker()

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, params=_drop_none_values(query)).json()

    def post(self, path: str, body: Any = None, **options: Any) -> Any:
        if body is not None:
            # Unlike httpx's encoder, this allows NaN, so that the server can name the invalid
            # field.
            options = {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}
        return self.request("POST", path, **options).json()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self._open_response(method, path, **options) as response:
            response.read()
            return response

    def download(self, path: str, target: Path, **query: Any) -> None:
        """Download the route `path` to the file `target`, atomically."""
        if not target.parent.is_dir():
            raise InputError(f"There is no directory {target.parent}.")
        with tempfile.TemporaryDirectory(
            prefix=".abcboard-", dir=target.parent
        ) as temporary_directory:
            temporary_path = Path(temporary_directory, "download")
            with (
                self._open_response("GET", path, params=_drop_none_values(query)) as response,
                temporary_path.open("wb") as file,
            ):
                file.writelines(response.iter_bytes())
            temporary_path.replace(target)

    def stream_events(
        self, run_ids: list[str], read_timeout_s: float = _MAX_READ_TIMEOUT_S
    ) -> Iterator[tuple[str, Any]]:
        """Yield (event name, payload) until the stream ends, disconnects or times out."""
        timeout = httpx.Timeout(10, read=min(read_timeout_s, _MAX_READ_TIMEOUT_S))
        query = {"runs": ",".join(run_ids)}
        try:
            with self._open_response("GET", "/events", params=query, timeout=timeout) as response:
                for event in EventSource(response).iter_sse():
                    yield event.event, event.json()
        except _ConnectionLostError:
            return

    @contextmanager
    def _open_response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            response = self._send_with_retries(method, path, **options)
            try:
                if not response.is_success:
                    raise self._make_response_error(response)
                self._has_responded = True
                if warning := response.headers.get(WARNING_HEADER):
                    logging.getLogger("abcboard").warning("%s", warning)
                yield response
            finally:
                response.close()
        except httpx.TransportError as error:
            raise _ConnectionLostError(f"The connection to {self.url} was lost: {error}") from None

    def _send_with_retries(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request, and retry it only if it is a GET or was never transmitted."""
        if not self.close.alive:
            raise ServerError("The client is closed. Use its runs inside its `with` block.")
        headers = options.pop("headers", {})
        retry_timeout_s = (
            _HANDOVER_TIMEOUT_S if self._lease else _RESTART_TIMEOUT_S * self._has_responded
        )
        deadline = time.monotonic() + retry_timeout_s
        while True:
            token = self._token
            if self._lease:
                server = self._lease.get_server()
                self.url, token = server.url, token or server.token or ""
            headers["Authorization"] = f"Bearer {token}".strip()
            url = f"{self.url}/api/v1{path}"
            request = self._http.build_request(method, url, headers=headers, **options)
            try:
                response = self._http.send(request, stream=True)
            except httpx.TransportError as error:
                is_unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if isinstance(error, httpx.ReadTimeout) or not (is_unsent or method == "GET"):
                    raise
                if time.monotonic() >= deadline:
                    raise ServerError(self._format_unreachable_error(error)) from None
            else:
                is_gateway_error = method == "GET" and response.status_code in (502, 503, 504)
                if not is_gateway_error or time.monotonic() >= deadline:
                    return response
                response.close()
            time.sleep(0.1)

    def _format_unreachable_error(self, error: Exception) -> str:
        text = f"The server at {self.url} does not answer: {error}."
        if self._lease is None:
            return f"{text} Start it, or unset {URL_VARIABLE} to work on this machine."
        return (
            f"{text} It has locked {self._lease.data_directory}, possibly from another machine. "
            f"Set {URL_VARIABLE} to a URL that reaches it, or ABCBOARD_DATA to another directory."
        )

    def _make_response_error(self, response: httpx.Response) -> AbcboardError:
        response.read()
        if response.status_code == 401:
            return ServerError(
                f"The server at {self.url} rejected the token. Set {TOKEN_VARIABLE} to its token."
            )
        try:
            return _parse_error_body(response.status_code, response.json())
        except (ValueError, KeyError, TypeError):
            status = f"{response.status_code} {response.reason_phrase}"
            return ServerError(f"{response.url.copy_with(query=None)} returned {status}.")


class _ConnectionLostError(ServerError):
    """An established connection was lost."""


def _parse_error_body(status_code: int, body: Mapping[str, Any]) -> AbcboardError:
    """Rebuild the server's exception, with its `field` if exactly one field is invalid."""
    error_class, detail = _ERROR_CLASSES.get(status_code, ServerError), body["detail"]
    match body.get("errors"):
        case [{"field": field, "message": message}] if field and error_class is InputError:
            return InputError(message, field=field)
    return error_class(detail)


def _normalize_url(url: str) -> str:
    try:
        parts = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parts = httpx.URL()
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.userinfo:
        # The message omits the URL, because a pasted login link contains the token.
        raise InputError(
            "expected a server URL, such as http://127.0.0.1:8765.", field=URL_VARIABLE
        )
    return str(parts).rstrip("/").removesuffix("/api/v1")


def _drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _release_resources(http: httpx.Client, lease: Lease | None, pid: int) -> None:
    if os.getpid() == pid:  # A forked child shares the lock and the sockets.
        http.close()
        if lease:
            lease.release()
