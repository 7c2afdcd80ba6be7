"""Browser sessions, which survive a server restart and can be revoked individually."""

import hmac
import secrets
import time
from contextlib import suppress
from pathlib import Path

SESSION_LIFETIME_S = 30 * 24 * 3600


class SessionStore:
    """Stores each session as an empty file whose modification time is that of its last login.

    The file name is the HMAC of the session id under the token. So the directory discloses no
    cookie, a new token invalidates all sessions, and revocation works on a full disk.
    """

    def __init__(self, directory: Path, token: str) -> None:
        self._directory = directory
        self._key = token.encode()
        self._expiry_times: dict[str, float] = {}
        for path in directory.glob("*"):
            expiry_time = path.stat().st_mtime + SESSION_LIFETIME_S
            if expiry_time > time.time():
                self._expiry_times[path.name] = expiry_time
            else:
                path.unlink()

    def is_valid(self, session_id: str) -> bool:
        return self._expiry_times.get(self._compute_digest(session_id), 0) > time.time()

    def renew_or_create(self, session_id: str) -> str:
        """Extend session_id if it is valid, or else create a session. Return the session's id."""
        if not self.is_valid(session_id):
            session_id = secrets.token_urlsafe(32)
        digest = self._compute_digest(session_id)
        self._expiry_times[digest] = time.time() + SESSION_LIFETIME_S
        # On a full disk the user must still sign in to delete runs, so persistence is optional.
        with suppress(OSError):
            self._directory.mkdir(mode=0o700, exist_ok=True)
            (self._directory / digest).touch()
        return session_id

    def revoke(self, session_id: str) -> None:
        digest = self._compute_digest(session_id)
        self._expiry_times.pop(digest, None)
        (self._directory / digest).unlink(missing_ok=True)

    def _compute_digest(self, session_id: str) -> str:
        return hmac.digest(self._key, session_id.encode(errors="replace"), "sha256").hex()
