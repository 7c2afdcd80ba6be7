"""Authentication by bearer token or session cookie."""

import hmac
import re
import secrets
import time

from fastapi import Request
from fastapi.responses import RedirectResponse

from abcboard_backend.sessions import SESSION_LIFETIME_S, SessionStore
from abcboard_backend.settings import Settings

TICKET_LIFETIME_S = 15 * 60
_LOCAL_PATH_PATTERN = re.compile(r"/(?![/\\])[!-~]*")


def _matches_secret(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


class Auth:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ticket_expiry_times: dict[str, float] = {}
        # Browsers share cookies between the ports of a host, so the name is unique per server.
        self._cookie_name = f"abcboard_{settings.data_directory.id}"
        self._sessions = SessionStore(settings.data_directory.path / "sessions", settings.token)

    def is_authenticated(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _matches_secret(token.strip(), self._settings.token)
        return self._sessions.is_valid(self._get_session_id(request))

    def _get_session_id(self, request: Request) -> str:
        return request.cookies.get(self._cookie_name, "")

    def create_ticket(self) -> str:
        """Create a single-use substitute for the token, for login links that may be exposed."""
        ticket = secrets.token_urlsafe(24)
        self._ticket_expiry_times[ticket] = time.monotonic() + TICKET_LIFETIME_S
        return ticket

    def log_in(self, request: Request, token: str, next_path: str = "/") -> RedirectResponse | None:
        """Return a redirect to `next_path` that sets the session cookie, or None if `token` is
        invalid.
        """
        has_ticket = self._ticket_expiry_times.pop(token, 0) > time.monotonic()
        if not (
            has_ticket
            or _matches_secret(token.strip(), self._settings.token)
            or self.is_authenticated(request)
        ):
            return None
        prefix = self._settings.prefix
        response = RedirectResponse(
            prefix + (next_path if _LOCAL_PATH_PATTERN.fullmatch(next_path) else "/"), 303
        )
        response.set_cookie(
            self._cookie_name,
            self._sessions.renew_or_create(self._get_session_id(request)),
            max_age=SESSION_LIFETIME_S,
            path=prefix or "/",
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="lax",
        )
        return response

    def log_out(self, request: Request) -> RedirectResponse:
        """Revoke the request's session, which invalidates every copy of its cookie."""
        self._sessions.revoke(self._get_session_id(request))
        response = RedirectResponse(f"{self._settings.prefix}/login", 303)
        response.delete_cookie(self._cookie_name, path=self._settings.prefix or "/")
        return response
