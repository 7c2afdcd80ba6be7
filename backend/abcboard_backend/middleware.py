"""Security checks that apply to every request before routing."""

import ipaddress
import shutil
import socket
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from abcboard_backend.auth import Auth
from abcboard_backend.errors import accepts_html, make_error_response
from abcboard_backend.settings import API_PREFIX, Settings
from abcboard_core.limits import MAX_UPLOAD_BYTES, MEGABYTE

_MAX_JSON_BYTES = 16 * MEGABYTE
_MAX_LOGIN_BYTES = 16 * 1024

_LOOPBACK_HOSTS = {"localhost", "127.0.0.1", "::1"}
_SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
]


class SecurityMiddleware:
    """Rejects disallowed hosts and origins, unauthenticated requests and oversized bodies."""

    def __init__(self, app: ASGIApp, settings: Settings, auth: Auth) -> None:
        self._app = app
        self._auth = auth
        self._data_directory = settings.data_directory.path
        self._prefix = settings.prefix
        self._public_url = urlsplit(settings.public_url.lower())
        self._binds_all_interfaces = settings.host in ("0.0.0.0", "::")
        allowed_hosts = [
            *_LOOPBACK_HOSTS,
            settings.host,
            self._public_url.hostname,
            *settings.allowed_hosts,
        ]
        if self._binds_all_interfaces:
            allowed_hosts.append(socket.gethostname())
        self._allowed_hosts = {name.lower() for name in allowed_hosts if name}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS]
            await send(message)

        # Some proxies strip the prefix and some do not.
        path = scope["path"]
        if f"{path}/".startswith(f"{self._prefix}/"):
            path = path.removeprefix(self._prefix) or "/"
        scope.update(root_path=self._prefix, path=self._prefix + path)
        request = Request(scope)
        if self._public_url.scheme == "https" and self._is_proxied(request):
            scope["scheme"] = "https"
        max_bytes = _get_body_limit(request, path, self._data_directory)
        handler = self._check_request(request, path, max_bytes) or self._app
        await handler(scope, _limit_body_size(receive, max_bytes), send_with_headers)

    def _is_proxied(self, request: Request) -> bool:
        headers = request.headers
        is_forwarded = "x-forwarded-for" in headers or "x-forwarded-proto" in headers
        return is_forwarded or headers.get("host", "").lower() == self._public_url.netloc

    def _check_request(self, request: Request, path: str, max_bytes: int) -> Response | None:
        """Return the response that rejects `request`, or None if it may proceed."""
        host = request.headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            advice = "To allow it, start the server with --allow-host or --public-url."
            return make_error_response(400, f"Host: {host!r} is not an allowed host name. {advice}")
        origin = request.headers.get("origin")
        allowed_origins = (
            f"http://{host}",
            f"https://{host}",
            f"{self._public_url.scheme}://{self._public_url.netloc}",
        )
        if origin is not None and origin.lower() not in allowed_origins:
            return make_error_response(
                403, f"Origin: pages from {origin!r} may not use this server."
            )
        if _is_public(path) or self._auth.is_authenticated(request):
            is_within_limit = int(request.headers.get("content-length", 0)) <= max_bytes
            return (
                None if is_within_limit else make_error_response(413, _format_size_error(max_bytes))
            )
        if path == "/logout" and "text/html" in request.headers.get("accept", ""):
            return RedirectResponse(f"{self._prefix}/login", 303)  # Another tab has signed out.
        if accepts_html(request):
            query = request.scope["query_string"].decode("latin-1")
            login_query = urlencode({"next": f"{path}?{query}" if query else path})
            return RedirectResponse(f"{self._prefix}/login?{login_query}", 303)
        return make_error_response(
            401, "Authorization: send the server's token, as 'Bearer TOKEN'."
        )

    def _is_allowed_host(self, host: str) -> bool:
        """Check the Host header, ignoring the port so that tunnels work.

        A server bound to all interfaces also allows any IP address, because DNS rebinding requires
        a host name.
        """
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._allowed_hosts or (
                self._binds_all_interfaces and bool(ipaddress.ip_address(name))
            )
        except ValueError:
            return False


def _is_public(path: str) -> bool:
    return path in (f"{API_PREFIX}/health", "/login") or path.startswith("/static/")


def _get_body_limit(request: Request, path: str, data_directory: Path) -> int:
    if _is_public(path):
        return _MAX_LOGIN_BYTES
    if not request.headers.get("content-type", "").startswith("multipart/"):
        return _MAX_JSON_BYTES
    if path == f"{API_PREFIX}/imports":  # A valid run, and so its export, has no maximum size.
        return shutil.disk_usage(data_directory).free
    # Allow for the multipart encoding around the file.
    return MAX_UPLOAD_BYTES + MEGABYTE // 2


def _format_size_error(max_bytes: int) -> str:
    size = f"{max_bytes // MEGABYTE} MB" if max_bytes >= MEGABYTE else f"{max_bytes} bytes"
    return f"The request is over the limit of {size}."


def _limit_body_size(receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` to enforce `max_bytes` on a chunked body, which has no Content-Length."""
    received_bytes = 0

    async def receive_with_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise HTTPException(413, _format_size_error(max_bytes))
        return message

    return receive_with_limit
